#include "ops/network/rotary.hpp"

#include "ops/composite.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Shape rotary_shape(const Call& call) {
  Shape shape = call.shape(0);
  shape.back() = call.shape(1).back();
  shape = broadcast_shapes(broadcast_shapes(shape, call.shape(1)), call.shape(2));
  shape.back() = call.shape(0).back();
  return shape;
}

Tensor rotate_pairs(const Call& call) {
  const auto [x, cosine, sine] = std::tie(call.input(0), call.input(1), call.input(2));
  const bool interleaved = call.attr<bool>("interleaved");
  const std::int64_t pairs = cosine.shape(-1);
  const auto half = [&](std::int64_t i) {
    return interleaved ? slice(x, i, 2 * pairs, {.axes = 3, .steps = 2})
                       : slice(x, i * pairs, (i + 1) * pairs, {.axes = 3});
  };
  const Tensor real = half(0);
  const Tensor imaginary = half(1);
  const Tensors parts{(cosine * real) - (sine * imaginary), (sine * real) + (cosine * imaginary)};
  Tensor y = interleaved ? flatten(stack(parts, 4), 3) : concat(parts, 3);
  if (2 * pairs == x.shape(3)) return y;
  return concat({y, slice(x, 2 * pairs, x.shape(3), {.axes = 3})}, 3);
}

/// (x, cosines, sines; interleaved). The tables broadcast to [batch, heads, length, pairs].
const Op rotary_embedding_op{.name = "rotary_embedding",
                             .shape = rotary_shape,
                             .expand = decompose_unless_inference,
                             .decompose = rotate_pairs};

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const RotaryOptions& options) {
  const auto& [size, interleaved, ids] = options;
  if (ids.defined() && (ids.ndim() == 0 || ids.shape(-1) != x.shape(2)))
    fail("the position_ids {} do not fit a length of {}", to_string(ids.shape()), x.shape(2));
  if (size < 0 || size > x.shape(3) || size % 2 != 0 || 2 * cosines.shape(-1) < size) {
    fail("{} angles cannot rotate {} of the {} elements of a head", cosines.shape(-1), size,
         x.shape(3));
  }
  Tensors inputs{x};
  for (const Tensor& table : {cosines, sines}) {
    const Tensor rows = ids.defined() ? embedding(ids, table) : table;
    inputs.push_back(expand_dims(slice(rows, 0, size / 2, {.axes = -1}), -3));
  }
  return apply(rotary_embedding_op, in_common_dtype(inputs), {{"interleaved", interleaved}});
}

}  // namespace plait
