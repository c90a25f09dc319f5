// The layers that make one tensor of a list of them.
#include "formats/keras/layers/families.hpp"
#include "plait/linalg.hpp"

namespace plait::keras {
namespace {

/// Floats take the layer's dtype.
std::vector<Flow> inputs_of(S s) {
  std::vector<Flow> flows = s.flows();
  for (Flow& flow : flows) {
    if (is_floating(flow.tensor.dtype())) flow.tensor = astype(flow.tensor, s.real_dtype());
  }
  return flows;
}

/// An input of a lower rank gains axes after its batch.
std::vector<Flow> aligned_inputs(S s) {
  std::vector<Flow> flows = inputs_of(s);
  int rank = 0;
  for (const Flow& flow : flows) rank = std::max(rank, flow.tensor.ndim());
  for (Flow& flow : flows) {
    while (flow.tensor.ndim() > 0 && flow.tensor.ndim() < rank)
      flow.tensor = expand_dims(flow.tensor, 1);
  }
  return flows;
}

Tensor merged_mask(S s) {
  if (!s.layer.dialect.passes_masks_of_lists()) return {};
  const bool keeps_steps = s.layer.dialect.merges_keep_steps();
  Tensor all;
  for (const Flow& flow : s.flows()) {
    if (!flow.mask.defined() && keeps_steps) return {};
    if (!flow.mask.defined()) continue;
    all = all.defined() ? (keeps_steps ? logical_or : logical_and)(all, flow.mask) : flow.mask;
  }
  return all;
}

/// With `skips_masked`, a step that is masked in one input is left to the others.
template <Binary combine, bool skips_masked = false>
KerasValue merged(S s) {
  const std::vector<Flow> flows = aligned_inputs(s);
  const bool skips = skips_masked && s.layer.dialect.merges_keep_steps();
  Flow all = flows.front();
  for (const auto& [x, mask] : std::span(flows).subspan(1)) {
    Tensor y = combine(all.tensor, x);
    if (skips && all.mask.defined()) y = where(expand_dims(all.mask, -1), y, x);
    if (skips && mask.defined()) y = where(expand_dims(mask, -1), y, all.tensor);
    all = {y, all.mask.defined() && mask.defined() ? logical_or(all.mask, mask) : Tensor()};
  }
  return Flow{all.tensor, merged_mask(s)};
}

KerasValue multiplied(S s) {
  const auto [y, mask] = merged<multiply, true>(s).flow();
  if (!mask.defined() || !s.layer.dialect.merges_keep_steps()) return Flow{y, mask};
  return Flow{where(expand_dims(mask, -1), y, 0), mask};
}

KerasValue averaged(S s) {
  const auto [total, mask] = merged<add>(s).flow();
  return Flow{total / s.flows().size(), mask};
}

KerasValue concatenated(S s) {
  const std::vector<Flow> flows = inputs_of(s);
  const int axis = s["axis"].integer(-1);
  Tensors parts;
  for (const Flow& flow : flows) parts.push_back(flow.tensor);
  const Tensor y = concat(in_common_dtype(parts), axis);
  if (!s.layer.dialect.passes_masks_of_lists() ||
      std::ranges::none_of(flows, &Tensor::defined, &Flow::mask))
    return y;

  Tensors masks;
  for (const auto& [x, mask] : flows) {
    const Tensor own = mask.defined() ? mask : scalar_tensor(true, DType::bool_);
    masks.push_back(broadcast_like(up_to_rank(own, x.ndim()), x));
  }
  const Tensor joined = concat(masks, axis);
  return Flow{y, s.layer.dialect.merges_keep_steps() ? any(joined, -1) : all(joined, -1)};
}

/// For each sample, the sum of products along one axis of each input.
Tensor dot_layer(S s) {
  const std::vector<Flow> flows = inputs_of(s);
  if (flows.size() != 2) fail("it takes two inputs, not {}", flows.size());
  const Integers axes = for_each_axis(s["axes"], 2);
  Tensors operands;
  std::array<std::string, 2> labels;
  std::string kept = "B";
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Tensor& x = flows[i].tensor;
    operands.push_back(s["normalize"] ? unit_length(x, {axes[i]}, epsilon) : x);
    labels.at(i) += 'B';
    for (int axis = 1; axis < x.ndim(); ++axis) {
      const bool is_summed = axis == normalize_axis(axes[i], x.ndim());
      if (!is_summed) kept += static_cast<char>('a' + kept.size());
      labels.at(i) += is_summed ? 'S' : kept.back();
    }
  }
  return up_to_rank(einsum(fmt::format("{},{}->{}", labels[0], labels[1], kept), operands), 2);
}

}  // namespace

Rules merging_rules() {
  return {
      {"Add", "", merged<add>},
      {"Subtract", "", merged<subtract>},
      {"Maximum", "", merged<maximum, true>},
      {"Minimum", "", merged<minimum, true>},
      {"Multiply", "", multiplied},
      {"Average", "", averaged},
      {"Concatenate", "axis", concatenated},
      {"Dot", "axes normalize", dot_layer},
  };
}

}  // namespace plait::keras
