#include "core/graph/script.hpp"

#include <algorithm>
#include <ranges>

#include "core/graph/op.hpp"
#include "core/tensor/variable.hpp"

namespace plait {
namespace {

/// A graph keeps its constants on the CPU. An eager replay moves them to the other operands' GPU.
void bring_constants_along(const Node& node, Tensors& inputs) {
  const auto on_gpu = std::ranges::find_if(inputs, &Tensor::is_gpu);
  if (on_gpu == inputs.end() || !on_gpu->node().has_data()) return;
  const Device device = on_gpu->device();
  for (std::size_t i = 0; i + node.op->value_inputs < inputs.size(); ++i) {
    if (!inputs[i].node().type.shape.empty()) inputs[i] = inputs[i].to(device);
  }
}

std::string cache_key_of(const Node& node) {
  if (node.type.dtype != DType::int64 || node.op->effectful) return {};
  Key key;
  key << node.op << node.attributes;
  return key.str();
}

/// Most nodes of an exported model recompute the same few sizes in every layer. This caches those
/// results within one replay.
class ShapeArithmetic {
 public:
  Tensor operator()(const Tensor& node, const std::string& cache_key, Tensors operands) {
    if (cache_key.empty() || !std::ranges::all_of(operands, is_sizes))
      return reapply(node, std::move(operands));
    key_ = cache_key;
    for (const Tensor& x : operands) {
      const std::int64_t count = x.ndim() == 0 ? -1 : x.shape(0);
      key_.append(reinterpret_cast<const char*>(&count), sizeof count);
      key_.append(static_cast<const char*>(x.data()), byte_size(DType::int64, x.size()));
    }
    if (const auto known = results_.find(key_); known != results_.end()) return known->second;
    Tensor result = reapply(node, std::move(operands));
    if (is_sizes(result)) results_.emplace(key_, result);
    return result;
  }

 private:
  static bool is_sizes(const Tensor& x) {
    constexpr std::int64_t most_axes = 8;
    const Node& node = x.node();
    return node.has_data() && node.type.dtype == DType::int64 && !node.device.is_gpu() &&
           (x.ndim() == 0 ||
            (x.ndim() == 1 && x.shape(0) <= most_axes && (x.shape(0) <= 1 || x.strides()[0] == 1)));
  }

  std::string key_;
  std::unordered_map<std::string, Tensor> results_;
};

}  // namespace

Script::Script(const Dag& graph) : input_count_(graph.inputs.size()) {
  NodeMap<std::size_t> slots;
  for (std::size_t i = 0; i < input_count_; ++i) slots[&graph.inputs[i].node()] = i;
  const auto is_leaf = [&](const Node& node) { return node.has_data() || slots.contains(&node); };
  const auto use = [&](const Tensor& x) { return Use{slots.at(&x.node())}; };
  for (const Tensor& x : topological_order(graph.roots(), is_leaf)) {
    const Node& node = x.node();
    if (node.is_reading() && slots.contains(&node.source.node()))
      slots.emplace(&node, use(node.source).slot);
    if (!slots.emplace(&node, input_count_ + steps_.size()).second) continue;
    Instruction& step = steps_.emplace_back(Instruction{x, {}, {}});
    if (!node.is_recorded()) continue;
    std::ranges::transform(node.inputs, std::back_inserter(step.operands), use);
    step.cache_key = cache_key_of(node);
  }
  std::ranges::transform(graph.outputs, std::back_inserter(outputs_), use);
  for (const auto& [variable, value] : graph.updates) {
    updates_.emplace_back(variable, value.defined() ? std::optional(use(value)) : std::nullopt);
  }

  std::vector<bool> used_later(input_count_ + steps_.size());
  for (const Use& output : outputs_) used_later[output.slot] = true;
  for (const auto& [variable, value] : updates_) {
    if (value) used_later[value->slot] = true;
  }
  for (Instruction& step : std::views::reverse(steps_)) {
    for (Use& operand : std::views::reverse(step.operands)) {
      operand.is_last = !used_later[operand.slot];
      used_later[operand.slot] = true;
    }
  }
}

Tensors Script::run(Tensors inputs) const {
  Tensors values = std::move(inputs);
  values.resize(input_count_);
  values.reserve(input_count_ + steps_.size());
  const auto take = [&](const std::vector<Use>& uses) {
    Tensors taken;
    taken.reserve(uses.size());
    for (const auto& [slot, is_last] : uses)
      taken.push_back(is_last ? std::move(values[slot]) : values[slot]);
    return taken;
  };

  ShapeArithmetic apply_cached;
  for (const Instruction& step : steps_) {
    const Node& node = step.node.node();
    if (node.has_data()) {
      values.push_back(step.node);
    } else if (node.is_reading()) {
      values.push_back(read(node.source));
    } else if (node.op == nullptr) {
      fail("the function uses a tensor of another trace; pass it as an argument");
    } else {
      Tensors operands = take(step.operands);
      bring_constants_along(node, operands);
      values.push_back(apply_cached(step.node, step.cache_key, std::move(operands)));
    }
  }
  Tensors outputs = take(outputs_);
  std::vector<Update> updates;
  updates.reserve(updates_.size());
  for (const auto& [variable, value] : updates_)
    updates.push_back({variable, value ? values[value->slot] : Tensor()});
  // An assignment needs new memory if anything still refers to the old value.
  values.clear();
  for (Update& update : updates) write(update.variable, std::exchange(update.value, {}));
  return outputs;
}

Tensors replay(const Dag& graph, const Tensors& inputs) { return Script(graph).run(inputs); }

}  // namespace plait
