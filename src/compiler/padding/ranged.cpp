#include "compiler/padding/ranged.hpp"

#include <algorithm>
#include <functional>

#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

using Numbers = std::vector<std::int64_t>;

Numbers numbers_in(const Tensor& x, const Shape& shape) {
  return broadcast_to(x, shape).to_vector<std::int64_t>();
}

/// An affine difference that has one sign at both ends has it everywhere between them.
bool compare_alike(const Ranged& a, const Ranged& b, const Shape& shape) {
  const auto orders = [&](const Tensor& x, const Tensor& y) {
    std::vector<std::strong_ordering> found;
    std::ranges::transform(numbers_in(x, shape), numbers_in(y, shape), std::back_inserter(found),
                           std::compare_three_way{});
    return found;
  };
  return orders(a.lowest(), b.lowest()) == orders(a.node, b.node);
}

/// Whether one element is the result of the reduction `node` at both ends.
bool picks_one_element(const Tensor& node, const Ranged& x) {
  const auto reducer = Call(node).attr<Reducer>("reducer");
  if (node.size() != 1 || (reducer != Reducer::min && reducer != Reducer::max)) return false;
  const auto is_result = [&](const Tensor& y) { return y == reapply(node, {y}); };
  return any(logical_and(is_result(x.lowest()), is_result(x.node))).item<bool>();
}

}  // namespace

Ranged::Ranged(Tensor x, Shape lowest) : node(std::move(x)), lowest_shape(std::move(lowest)) {
  if (std::ssize(lowest_shape) != node.ndim()) fail("a rank depends on the length");
  for (int i = 0; i < node.ndim(); ++i) {
    if (lowest_shape[i] == node.shape(i)) continue;
    // An axis of size 1 would broadcast.
    if (axis || lowest_shape[i] < 2 || lowest_shape[i] > node.shape(i))
      fail("{} does not grow into {} along one axis", to_string(lowest_shape),
           to_string(node.shape()));
    axis = i;
  }
}

Ranged Ranged::sizes(const Tensor& lowest, const Tensor& highest) {
  Ranged result(highest);
  if (lowest.to_vector<std::int64_t>() != highest.to_vector<std::int64_t>())
    result.lowest_sizes = lowest;
  return result;
}

RunTimeLength::RunTimeLength(LengthRange range, Device device)
    : range_(range), input_(make_placeholder({.dtype = DType::int64}, device)) {}

std::int64_t RunTimeLength::slope(std::int64_t lowest, std::int64_t highest) const {
  const std::int64_t span = range_.highest - range_.lowest;
  std::int64_t rise = 0;
  if (__builtin_sub_overflow(highest, lowest, &rise) || rise % span != 0)
    fail("a size goes from {} to {}, which is not in step with the length", lowest, highest);
  return rise / span;
}

GrowingAxis RunTimeLength::growth_of(const Ranged& x) const {
  const int axis = x.axis.value();
  const std::int64_t factor = slope(x.lowest_shape[axis], x.node.shape(axis));
  return {axis, x.lowest_shape[axis] - (factor * range_.lowest), factor};
}

Tensor RunTimeLength::between(std::int64_t lowest, std::int64_t highest) const {
  const std::int64_t factor = slope(lowest, highest);
  if (factor == 0) return scalar_tensor(lowest, DType::int64);
  return (input_ * factor) + (lowest - (factor * range_.lowest));
}

Tensor RunTimeLength::value_of(const Ranged& x) const {
  if (!x.is_sizes()) return x.node;
  const Shape& shape = x.node.shape();
  Numbers slopes;
  std::ranges::transform(numbers_in(x.lowest_sizes, shape), numbers_in(x.node, shape),
                         std::back_inserter(slopes), std::bind_front(&RunTimeLength::slope, this));
  return astype(
      ((input_ - range_.lowest) * tensor(slopes, shape)) + astype(x.lowest_sizes, DType::int64),
      x.node.dtype());
}

Tensor RunTimeLength::live_size(const Ranged& x) const {
  return between(x.lowest_shape[x.axis.value()], x.node.shape(x.axis.value()));
}

Tensor RunTimeLength::fill_padding(const Ranged& x, const Tensor& node, Scalar fill) const {
  if (!x.grows()) return node;
  return where(positions_along(x.node, x.axis.value()) < live_size(x), node,
               scalar_tensor(fill, node.dtype()));
}

bool keeps_sizes_affine(const Tensor& node, const std::vector<Ranged>& inputs) {
  const auto is_host_integer = [](const Ranged& x) {
    return x.node.node().has_data() && !x.node.is_gpu() && !x.grows() &&
           !is_floating(x.node.dtype());
  };
  if (is_floating(node.dtype()) || node.is_gpu() || !std::ranges::all_of(inputs, is_host_integer))
    return false;
  const Op* const op = node.node().op;
  const auto is_among = [op](std::initializer_list<const Op*> ops) {
    return std::ranges::count(ops, op) > 0;
  };
  // Narrower integers could wrap around, and bools are not affine.
  const bool is_wide = node.dtype() == DType::int64 || node.dtype() == DType::int32;
  if (is_among({&reshape_op, &permute_op, &broadcast_op, &slice_op, &identity_op, &copy_op,
                &concat_op, &astype_op, &add_op, &subtract_op, &negative_op}))
    return is_wide;
  if (op == &multiply_op) return is_wide && !(inputs[0].is_sizes() && inputs[1].is_sizes());
  if (op == &gather_op) return !inputs[1].is_sizes();
  if (op == &where_op) return !inputs[0].is_sizes();
  if (op == &reduce_op) return picks_one_element(node, inputs[0]);
  return is_among({&minimum_op, &maximum_op, &equal_op, &not_equal_op, &less_op, &less_equal_op}) &&
         compare_alike(inputs[0], inputs[1], node.shape());
}

}  // namespace plait
