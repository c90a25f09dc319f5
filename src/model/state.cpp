#include "model/state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "compiler/driver.hpp"
#include "core/variable.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Each Plan holds an arena, so this bounds the memory that a stream of new shapes can take.
constexpr std::size_t most_signatures = 32;

std::vector<bool> inputs_that_decide_shapes(const Graph& graph) {
  Tensors deciding;
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    if (node.has_data() || node.op == nullptr) continue;
    std::size_t count = node.op->value_inputs;
    for (const Attribute& attribute : node.attributes)
      count += std::holds_alternative<Pending>(attribute.value) ? 1 : 0;
    deciding.insert(deciding.end(), node.inputs.end() - count, node.inputs.end());
  }
  const auto needs_no_elements = [](const Node& node) {
    return node.has_data() || node.op == &shape_of_op;
  };
  std::unordered_set<const Node*> needed;
  for (const Tensor& x : topological_order(deciding, needs_no_elements)) needed.insert(&x.node());
  std::vector<bool> decides;
  for (const Tensor& input : graph.inputs) decides.push_back(needed.contains(&input.node()));
  return decides;
}

}  // namespace

Model::State::Compiled::Compiled(const Graph& specialized, Plan plan)
    : runner(std::move(plan)), recomputation(specialized) {
  const GradMode linked(true);
  readings = recomputation.read_variables();
}

bool Model::State::Compiled::is_stale() const {
  return runner.plan().is_stale() || !recomputation.are_current(readings);
}

Model::State::State(ModelDefinition source)
    : definition(std::move(source)),
      decides_shapes_(inputs_that_decide_shapes(definition.graph)),
      graphs_(most_signatures),
      plans_(most_signatures) {}

Tensors Model::State::checked(const Tensors& inputs) const {
  if (inputs.size() != definition.inputs.size()) {
    fail("the model takes {} input{} ({}), but was given {}", definition.inputs.size(),
         definition.inputs.size() == 1 ? "" : "s", names_of(definition.inputs), inputs.size());
  }
  Tensors values;
  for (const TensorSpec& spec : definition.inputs) {
    const Tensor& x = inputs[values.size()];
    if (!x.defined()) fail("the input \"{}\" is undefined", spec.name);
    const Type& type = x.node().type;
    if (type.dtype != spec.dtype)
      fail("the input \"{}\" must be {}, but is {}", spec.name, to_string(spec.dtype),
           to_string(type.dtype));
    if (spec.shape && type.ranked && !std::ranges::equal(*spec.shape, type.shape, sizes_fit)) {
      fail("the input \"{}\" must have the shape {}, but has {}", spec.name, to_string(*spec.shape),
           to_string(type.shape));
    }
    values.push_back(read(x));
  }
  return values;
}

Tensors Model::State::on_device(const Tensors& inputs) const {
  Tensors moved;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    moved.push_back(decides_shapes_[i] ? inputs[i] : inputs[i].to(definition.device).contiguous());
  }
  return moved;
}

bool Model::State::can_specialize(const Tensors& inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Node& node = inputs[i].node();
    if (decides_shapes_[i] ? !node.has_data() : !node.type.is_static()) return false;
  }
  return true;
}

Key Model::State::signature_of(const Tensors& inputs) const {
  Key key;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    key << inputs[i].shape();
    if (!decides_shapes_[i]) continue;
    std::string bytes(byte_size(inputs[i].dtype(), inputs[i].size()), '\0');
    inputs[i].copy_to(bytes.data(), inputs[i].dtype());
    key << bytes;
  }
  return key;
}

std::shared_ptr<const Graph> Model::State::specialized(const Tensors& inputs, Trace::Mode mode) {
  Key key = signature_of(inputs);
  key << mode;
  if (std::shared_ptr<const Graph> known = graphs_.find(key)) return known;
  const NoGrad no_grad;
  Tensors stand_ins;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    stand_ins.push_back(decides_shapes_[i] ? x.to(Device()).clone()
                                           : make_placeholder(x.node().type, definition.device));
  }
  return graphs_.insert(
      key, std::make_shared<const Graph>(specialize(definition.graph, stand_ins, mode)));
}

Plan Model::State::plan_for(const Graph& graph) {
  return make_plan(graph, target_of(definition.device),
                   {.device = definition.device,
                    .precision = definition.dtype.value_or(DType::float32),
                    .weights = &weights_});
}

std::shared_ptr<Model::State::Compiled> Model::State::compiled(const Tensors& inputs) {
  const Key key = signature_of(inputs);
  if (std::shared_ptr<Compiled> known = plans_.find(key); known && !known->is_stale()) return known;
  // Old weights go before new ones are packed.
  plans_.erase_if([](const Compiled& plan) { return plan.is_stale(); });
  const UntracedScope outside;
  const std::shared_ptr<const Graph> graph = specialized(inputs, Trace::Mode::evaluation);
  return plans_.insert(key, std::make_shared<Compiled>(*graph, plan_for(*graph)));
}

void Model::State::forget() {
  graphs_.erase_if([](const Graph&) { return true; });
  plans_.erase_if([](const Compiled&) { return true; });
}

std::string names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const TensorSpec& spec : specs) names.push_back(fmt::format("\"{}\"", spec.name));
  return fmt::to_string(fmt::join(names, ", "));
}

}  // namespace plait
