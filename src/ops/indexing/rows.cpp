#include "ops/indexing/rows.hpp"

#include "ops/control/deferred.hpp"
#include "ops/support.hpp"
#include "plait/indexing.hpp"

namespace plait {
namespace {

/// `values`, with the leading axes that it shares with `indices` flattened into one.
Tensor listed(const Tensor& values, const Tensor& indices) {
  const Shape& shape = values.shape();
  if (values.ndim() < indices.ndim() ||
      !std::equal(indices.shape().begin(), indices.shape().end(), shape.begin()))
    fail("the shape {} does not start as that of its indices, {}", to_string(shape),
         to_string(indices.shape()));
  const Shape row(shape.begin() + indices.ndim(), shape.end());
  return reshape(values, join_shapes({{indices.size()}, row}));
}

template <class Write>
Tensor write_rows(std::string_view op, const Tensors& operands, Write write) {
  return defer(op, operands, {operands[0].node().type},
               [write](const Tensors& sized) -> Tensors {
                 const Tensor& x = sized[0];
                 const Tensor places = expand_dims(flatten(sized[1]), axes_between(1, x.ndim()));
                 return {write(x, places,
                               sized[2].ndim() == 0 ? sized[2] : listed(sized[2], sized[1]), 0)};
               })
      .front();
}

}  // namespace

Tensor put_rows(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  return write_rows("put_rows", {x, indices, updates}, put_along_axis);
}

Tensor add_rows(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  return write_rows("add_rows", {x, indices, updates}, scatter_add);
}

Tensors dynamic_partition(const Tensor& x, const Tensor& partitions, std::int64_t count) {
  if (count < 1) fail("dynamic_partition: there cannot be {} partitions", count);
  require_few(count, "partitions");
  // The look-up checks the range of the partition numbers. A negative one is mapped to one that is
  // too large.
  const Tensor numbers = take(arange(0, count, 1, {.device = home_of(partitions)}),
                              where(partitions < 0, count - partitions, partitions));
  Tensors parts;
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor is_in = numbers == i;
    const bool is_one = is_ranked(is_in) && is_in.ndim() == 0;
    parts.push_back(is_one ? index(expand_dims(x, 0), {expand_dims(is_in, 0)}) : index(x, {is_in}));
  }
  return parts;
}

Tensor dynamic_stitch(const Tensors& indices, const Tensors& parts) {
  if (indices.empty() || indices.size() != parts.size())
    fail("dynamic_stitch: there are {} parts, but {} tensors of indices", parts.size(),
         indices.size());
  Tensors operands = in_common_dtype(parts);
  std::ranges::copy(indices, std::back_inserter(operands));
  const auto stitch = [count = parts.size()](const Tensors& sized) -> Tensors {
    Tensors rows;
    Tensors places;
    for (std::size_t i = 0; i < count; ++i) {
      rows.push_back(listed(sized[i], sized[count + i]));
      places.push_back(astype(flatten(sized[count + i]), DType::int64));
    }
    const Tensor all = concat(on_one_device(rows));
    const Tensor at = concat(on_one_device(places));
    std::vector<TensorLike> shape{maximum(max(at), -1) + 1};
    shape.insert(shape.end(), all.shape().begin() + 1, all.shape().end());
    const Tensor blank = broadcast_to(scalar_tensor(0, all.dtype()).to(home_of(all)), shape);
    return {put_rows(blank, at.to(blank.device()), all)};
  };
  return defer("dynamic_stitch", operands, {{operands[0].dtype(), {}, false}}, stitch).front();
}

}  // namespace plait
