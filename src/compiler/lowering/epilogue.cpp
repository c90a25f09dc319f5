#include "compiler/lowering/epilogue.hpp"

#include <algorithm>

#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

bool is_bias(const Tensor& x, const Shape& shape, int channel_axis) {
  const int axis = normalize_axis(channel_axis, shape.size()) - static_cast<int>(shape.size());
  return x.ndim() >= -axis && x.size() == x.shape(axis) && x.size() == shape.end()[axis];
}

/// Adds `next`, the only user of the epilogue's result, to the epilogue if it fits.
bool extend(Epilogue& epilogue, const Tensor& next, int channel_axis, Epilogue::Abilities able) {
  const Epilogue plain;
  const bool capped = epilogue.highest != plain.highest;
  const bool clamped = capped || epilogue.lowest != plain.lowest;
  if (epilogue.gelu) return false;
  if (!clamped &&
      ((is_op(next, gelu_op) && able.gelu) || (is_op(next, gelu_tanh_op) && able.gelu_tanh))) {
    epilogue.gelu = true;
    return true;
  }
  if (is_op(next, relu_op) && able.relu && !clamped) {
    epilogue.lowest = 0;
    return true;
  }
  if (next.node().inputs.size() != 2) return false;
  const Tensor& other = input_of(next, same_node(input_of(next, 0), epilogue.result) ? 1 : 0);
  if (other.dtype() != next.dtype()) return false;

  if (is_op(next, add_op) && !clamped) {
    if (able.bias && !epilogue.bias.defined() && is_bias(other, next.shape(), channel_axis)) {
      epilogue.bias = other;
      return true;
    }
    if (able.residual && !epilogue.residual.defined() && other.shape() == next.shape()) {
      epilogue.residual = other;
      return true;
    }
  }
  const std::optional<double> bound = number_in(other);
  if (!bound || !able.clamp) return false;
  if (is_op(next, maximum_op) && !capped && *bound >= epilogue.lowest) {
    epilogue.lowest = static_cast<float>(*bound);
    return true;
  }
  if (is_op(next, minimum_op) && !capped && *bound >= epilogue.lowest) {
    epilogue.highest = static_cast<float>(*bound);
    return true;
  }
  return false;
}

}  // namespace

Epilogue match_epilogue(const Group& group, std::size_t most_nodes, int channel_axis,
                        Epilogue::Abilities able) {
  Epilogue epilogue{.result = group.nodes.front()};
  for (std::size_t i = 1; i < most_nodes; ++i) {
    std::ptrdiff_t uses = 0;
    for (const Tensor& x : group.nodes) {
      uses += std::ranges::count_if(
          x.node().inputs, [&](const Tensor& input) { return same_node(input, epilogue.result); });
    }
    const Tensor& next = group.nodes[i];
    if (uses != 1 || next.dtype() != epilogue.result.dtype() ||
        !extend(epilogue, next, channel_axis, able))
      break;
    epilogue.result = next;
  }
  return epilogue;
}

}  // namespace plait
