#include "formats/onnx/custom.hpp"

#include <algorithm>
#include <mutex>

#include "core/sequence.hpp"
#include "core/variable.hpp"

namespace plait {
namespace {

using onnx::CustomRule;

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const CustomRule>, std::less<>> rules;
};

Registry& registry() {
  static Registry only;
  return only;
}

Tensors outputs_of(const ImportRule& meaning, const SourceNode& node) {
  Tensors outputs = meaning(node);
  if (outputs.size() != node.output_count || !std::ranges::all_of(outputs, &Tensor::defined)) {
    fail("it has {} outputs, but its rule gave {}", node.output_count,
         std::ranges::count_if(outputs, &Tensor::defined));
  }
  for (Tensor& y : outputs) y = read(y);
  return outputs;
}

/// A node that waits for shapes. Its inputs are those of its call, at `places`.
struct Held {
  ImportRule meaning;
  SourceNode node;
  std::vector<std::size_t> places;
  std::vector<DType> dtypes;
};

Tensor run_held(const Call& call) {
  const auto held =
      std::static_pointer_cast<const Held>(call.attr<std::shared_ptr<const void>>("node"));
  SourceNode node = held->node;
  for (std::size_t i = 0; i < held->places.size(); ++i)
    node.inputs[held->places[i]] = call.input(i);
  const Tensors outputs = outputs_of(held->meaning, node);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype() == held->dtypes[i]) continue;
    fail("output {} is {}, not {}; register the rule with the `dtypes` of its outputs", i,
         to_string(outputs[i].dtype()), to_string(held->dtypes[i]));
  }
  return as_sequence(outputs);
}

/// (inputs...; .op, node)
const Op held_op{
    .name = "rule", .expand = run_held, .operands = Operands::anything, .kind = gives_sequence};

}  // namespace

void register_onnx_rule(std::string_view op, ImportRule rule, const RuleOptions& options) {
  const std::scoped_lock lock(registry().mutex);
  registry().rules[std::string(op)] =
      rule ? std::make_shared<const CustomRule>(CustomRule{std::move(rule), options}) : nullptr;
}

std::shared_ptr<const CustomRule> onnx::find_custom_rule(std::string_view op) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().rules.find(op);
  return found == registry().rules.end() ? nullptr : found->second;
}

Tensors CustomRule::operator()(SourceNode node) const {
  const auto is_known = [](const Tensor& x) { return !x.defined() || x.node().type.is_static(); };
  if (!options.needs_shapes || std::ranges::all_of(node.inputs, is_known))
    return outputs_of(meaning, node);

  Held held{.meaning = meaning, .node = {}, .places = {}, .dtypes = options.dtypes};
  Tensors given;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i].defined()) continue;
    given.push_back(std::exchange(node.inputs[i], {}));
    held.places.push_back(i);
  }
  held.dtypes.resize(node.output_count, given.front().dtype());
  held.node = std::move(node);
  const std::shared_ptr<const void> opaque = std::make_shared<const Held>(held);
  const Tensor all =
      plait::apply(held_op, std::move(given), {{".op", held.node.op}, {"node", opaque}});
  Tensors outputs;
  for (const DType dtype : held.dtypes) outputs.push_back(item_of(all, outputs.size(), {dtype}));
  return outputs;
}

}  // namespace plait
