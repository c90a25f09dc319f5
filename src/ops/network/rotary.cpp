#include "ops/network/rotary.hpp"

#include "ops/composite.hpp"
#include "ops/network/layers.hpp"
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
  const auto rotate = [&] {
    if (!interleaved) {
      const Tensor halves = unflatten(slice(x, 0, 2 * pairs, {.axes = 3}), 3, {2, pairs});
      return rotate_halves(halves, expand_dims(cosine, -2), expand_dims(sine, -2));
    }
    const Tensor real = slice(x, 0, 2 * pairs, {.axes = 3, .steps = 2});
    const Tensor imaginary = slice(x, 1, 2 * pairs, {.axes = 3, .steps = 2});
    return stack({(cosine * real) - (sine * imaginary), (sine * real) + (cosine * imaginary)}, 4);
  };
  Tensor y = flatten(rotate(), 3);
  if (2 * pairs == x.shape(3)) return y;
  return concat({y, slice(x, 2 * pairs, x.shape(3), {.axes = 3})}, 3);
}

/// (x, cosines, sines; interleaved). The tables broadcast to [batch, heads, length, pairs].
const Op rotary_embedding_op{.name = "rotary_embedding",
                             .shape = rotary_shape,
                             .expand = decompose_unless_inference,
                             .decompose = rotate_pairs};

}  // namespace

Tensor rotate_halves(const Tensor& halves, const Tensor& cosines, const Tensor& sines) {
  const Tensor signs = tensor(std::vector{-1.0F, 1.0F}, {2, 1}, {halves.dtype(), home_of(halves)});
  return (halves * cosines) + (flip(halves, -2) * signs * sines);
}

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
