// x · cos + concat(-x₂, x₁) · sin, for the halves x₁ and x₂ of x: rotary embedding, as models write
// it.
#include "compiler/passes/pattern.hpp"
#include "ops/network/rotary.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// Whether `part` is half number `i` of the last axis of x.
bool is_half_of(const Tensor& part, const Tensor& x, std::int64_t i) {
  if (!is_op(part, slice_op) || !same_node(input_of(part, 0), x)) return false;
  Shape shape = x.shape();
  shape.back() /= 2;
  const Strides strides = dense_strides(x.shape());
  return part.shape() == shape &&
         slice_op.view(Call(part), {strides}) == Layout{strides, i * shape.back()};
}

/// The x of concat(-x₂, x₁), if `y` has that form.
Tensor unrotated(const Tensor& y) {
  if (!is_op(y, concat_op) || y.node().inputs.size() != 2 || Call(y).axis() != y.ndim() - 1 ||
      !is_op(input_of(y, 0), negative_op) || !is_op(input_of(y, 1), slice_op))
    return {};
  const Tensor& x = input_of(input_of(y, 1), 0);
  const bool fits = x.shape() == y.shape() && is_half_of(input_of(y, 1), x, 0) &&
                    is_half_of(input_of(input_of(y, 0), 0), x, 1);
  return fits ? x : Tensor();
}

Tensor in_halves(const Tensor& x) {
  Shape shape = x.shape();
  shape.back() = 2;
  shape.push_back(x.shape(-1) / 2);
  return reshape(x, shape);
}

}  // namespace

Tensor fused_rotation(const Tensor& root) {
  // The extra axis must stay within what every device and exporter supports.
  constexpr int most_axes = 4;
  if (!is_op(root, add_op) || !is_floating(root.dtype()) || root.ndim() > most_axes) return {};
  const auto is_table = [&](const Tensor& y) {
    return y.ndim() > 0 && y.shape(-1) == root.shape(-1) && y.dtype() == root.dtype();
  };
  for (const auto& [straight, turned] : either_way(root)) {
    if (!is_op(straight, multiply_op) || !is_op(turned, multiply_op)) continue;
    for (const auto& [rotated, sines] : either_way(turned)) {
      const Tensor x = unrotated(rotated);
      if (!x.defined() || !is_table(x) || !is_table(sines)) continue;
      for (const auto& [same, cosines] : either_way(straight)) {
        if (!same_node(same, x) || !is_table(cosines)) continue;
        return reshape(rotate_halves(in_halves(x), in_halves(cosines), in_halves(sines)),
                       root.shape());
      }
    }
  }
  return {};
}

}  // namespace plait
