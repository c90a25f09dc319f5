// Small ops behind layers: unflatten, dropout of whole slices, and embedding.
#include "ops/network/layers.hpp"

#include <algorithm>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Shape unflattened_shape(const Call& call) {
  Shape shape = call.shape(0);
  Shape sizes = call.ints("sizes");
  const std::int64_t size = shape[call.axis()];
  const auto open = std::ranges::find(sizes, -1);
  if (open != sizes.end() && size != unknown_dim) {
    *open = 1;
    *open = size / std::max<std::int64_t>(element_count(sizes), 1);
  }
  if (!sizes_fit(size, element_count(sizes))) {
    fail("axis {} of {} cannot be split into {}", call.axis(), to_string(shape),
         to_string(call.ints("sizes")));
  }
  shape.insert(shape.erase(shape.begin() + call.axis()), sizes.begin(), sizes.end());
  return shape;
}

/// (x; axis, sizes)
const Op unflatten_op{.name = "unflatten", .shape = unflattened_shape, .expand = as_reshape};

void require_rows(const Tensor& indices, std::int64_t rows) {
  check_elements(indices, [rows](const Tensor& values) {
    for (const std::int64_t index : values.to_vector<std::int64_t>()) {
      if (index < 0 || index >= rows)
        fail("embedding: the index {} is out of range for a table of {} rows", index, rows);
    }
  });
}

}  // namespace

Tensor unflatten(const Tensor& x, int axis, const Shape& sizes) {
  return apply(unflatten_op, {x}, {{"axis", axis}, {"sizes", sizes}});
}

Tensor one_for_each_slice(const Tensor& x, const Shape& shared_axes) {
  const std::size_t count = shared_axes.size();
  return ones_like(slice(x, Shape(count, 0), Shape(count, 1), {.axes = shared_axes}))
      .to(x.device());
}

Tensor dropout_slices_layer(const Tensor& x, const Shape& shared_axes, double p, bool training) {
  if (p == 0 || (!training && replays_in_training())) return read(x);
  return x * dropout_layer(one_for_each_slice(x, shared_axes), p, training);
}

Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<std::int64_t> padding_idx) {
  if (!is_integer(indices.dtype()))
    fail("embedding: the indices must be integers, not {}", to_string(indices.dtype()));
  const bool ranked = is_ranked(weight);
  if (ranked && weight.ndim() != 2)
    fail("embedding: the weight must be [rows, size], not {}", to_string(weight.shape()));
  if (const std::int64_t rows = ranked ? weight.shape(0) : unknown_dim; rows != unknown_dim) {
    require_rows(indices, rows);
    if (padding_idx && (*padding_idx < -rows || *padding_idx >= rows))
      fail("embedding: padding_idx {} is out of range for a table of {} rows", *padding_idx, rows);
  }
  Tensor vectors = take_rows(weight, indices);
  if (!padding_idx) return vectors;
  const TensorLike row =
      *padding_idx >= 0 ? TensorLike(*padding_idx)
                        : take(shape_of(weight), scalar_tensor(0, DType::int64)) + *padding_idx;
  const Tensor is_padding = astype(indices, DType::int64).to(weight.device()) == row;
  return where(expand_dims(is_padding, -1), vectors.detach(), vectors);
}

}  // namespace plait
