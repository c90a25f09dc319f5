#include "runtime/stages.hpp"

#include <algorithm>
#include <unordered_set>

#include "compiler/driver.hpp"
#include "compiler/passes/passes.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

using NodeSet = std::unordered_set<const Node*>;

/// Shapes, bounds and flags are no longer than this. Anything longer, and any float, is data that
/// differs from call to call and may need a gradient. What is computed from it is left to a stage.
constexpr std::int64_t most_keyed_elements = 16;

void sign(Key& key, const Tensor& x) {
  key << is_listed(x);
  if (!is_listed(x)) {
    key << x.shape();
    return;
  }
  key << is_absent(x) << x.node().inputs.size();
  for (const Tensor& item : x.node().inputs) sign(key, item);
}

[[noreturn]] void refuse_dynamic(const Tensors& nodes) {
  const Node& node = std::ranges::find_if_not(nodes, has_static_shape)->node();
  fail_at(node.origin.get(), fmt::format("{}: its shape cannot be worked out from the inputs",
                                         node.op != nullptr ? node.op->name : "input"));
}

/// What the graph assigns. In a training step it is also all that is not a frozen weight, since the
/// loop around the step changes the other parameters, their gradients and its scalar settings.
Tensors changing_variables(const Dag& graph) {
  Tensors changing;
  for (const Update& update : graph.updates) changing.push_back(update.variable);
  const auto is_trained = [](const Tensor& x) { return x.requires_grad() || is_gradient_cell(x); };
  if (std::ranges::none_of(changing, is_trained)) return changing;
  std::ranges::copy_if(variables_read(graph), std::back_inserter(changing),
                       [&](const Tensor& x) { return is_trained(x) || x.ndim() == 0; });
  return changing;
}

enum class Part : std::uint8_t { prefix, host, rest };

/// Cuts a graph into its static prefix, the ops that run on the host, and the rest.
class StageCutter {
 public:
  explicit StageCutter(const Dag& graph)
      : graph_(graph), fixed_(graph, true), prefix_{graph.inputs, {}} {}

  Stage run(const Tensors& order) && {
    for (const Tensor& x : order) place(x);
    if (!advances_) refuse_dynamic(order);
    Dag rest{{}, graph_.outputs, graph_.updates};
    for (const Tensor& x : graph_.effects)
      (part_of(x) == Part::prefix ? prefix_ : rest).effects.push_back(x);
    for (const Tensor& x : rest.roots()) pass_to_rest(x);

    const bool is_last = !has_rest_ && rest.updates.empty();
    Dag host{prefix_.inputs, is_last ? graph_.outputs : rest_inputs_};
    std::ranges::copy(prefix_.outputs, std::back_inserter(host.inputs));
    rest.inputs = std::move(rest_inputs_);
    return {std::move(prefix_), Script(host),
            is_last ? nullptr : std::make_shared<const Program>(rest)};
  }

 private:
  [[nodiscard]] Part part_of(const Tensor& x) const { return parts_.at(&x.node()); }

  void place(const Tensor& x) {
    const Node& node = x.node();
    Part& part = parts_[&node];
    if (node.has_data() || node.op == nullptr) return;
    for (const Tensor& input : node.inputs) part = std::max(part, part_of(input));
    const bool waits = !deciding_inputs(node).empty();
    advances_ |= part == Part::prefix && (waits || node.op->on_host);
    if (node.op->on_host) {
      part = std::max(part, Part::host);
    } else if (part != Part::prefix || waits || !node.type.is_static()) {
      part = Part::rest;
    }
    has_rest_ |= part == Part::rest;
    if (part == Part::host)
      std::ranges::for_each(node.inputs, [this](const Tensor& y) { export_to_host(y); });
    if (part != Part::rest) return;
    for (const Tensor& input : deciding_inputs(node)) pass_to_rest(input);
    for (const Tensor& input : node.inputs) {
      // Weights stay what they are, so that the next stage can fold and pack them.
      if (part_of(input) != Part::prefix || !fixed_.contains(input)) pass_to_rest(input);
    }
  }

  void export_to_host(const Tensor& x) {
    if (part_of(x) != Part::prefix || x.node().op == nullptr || fixed_.contains(x)) return;
    if (exported_.insert(&x.node()).second) prefix_.outputs.push_back(x);
  }

  void pass_to_rest(const Tensor& x) {
    if (part_of(x) == Part::rest || x.node().has_data() || !passed_.insert(&x.node()).second)
      return;
    export_to_host(x);
    rest_inputs_.push_back(x);
  }

  const Dag& graph_;
  FixedNodes fixed_;
  Dag prefix_;
  NodeMap<Part> parts_;
  NodeSet exported_;
  NodeSet passed_;
  Tensors rest_inputs_;
  bool has_rest_ = false;
  /// Whether the next stage will know more than this one.
  bool advances_ = false;
};

}  // namespace

Program::Program(const Dag& graph, std::shared_ptr<const BlockWeights> block_weights,
                 std::vector<std::size_t> donated_inputs)
    : script(graph),
      block(std::move(block_weights)),
      donated(std::move(donated_inputs)),
      id_(Node().id) {
  NodeSet inputs;
  for (const Tensor& x : graph.inputs) inputs.insert(&x.node());
  const auto is_leaf = [&](const Node& node) { return node.has_data() || inputs.contains(&node); };

  // What follows from weights or from the host's work takes a stage in any case.
  NodeSet computed;
  NodeSet direct;
  Tensors foldable;
  const auto is_computed = [&](const Tensor& x) { return computed.contains(&x.node()); };
  for (const Tensor& x : topological_order(graph.roots(), is_leaf)) {
    const Node& node = x.node();
    if (is_leaf(node) || node.op == &shape_of_op) continue;
    if (node.op == nullptr || node.op->effectful || (node.op->on_host && node.op != &item_op) ||
        std::ranges::any_of(node.inputs, is_computed)) {
      computed.insert(&node);
    }
    for (const Tensor& input : deciding_inputs(node)) {
      direct.insert(&input.node());
      if (!is_computed(input)) foldable.push_back(input);
    }
  }
  NodeSet reached;
  const auto ends_search = [&](const Node& node) {
    return is_leaf(node) || node.op == &shape_of_op;
  };
  for (const Tensor& x : topological_order(foldable, ends_search)) reached.insert(&x.node());
  for (const Tensor& x : graph.inputs) {
    const bool folds = reached.contains(&x.node()) && !is_floating(x.dtype());
    const Decides indirectly = folds ? Decides::through_arithmetic : Decides::nothing;
    decides_.push_back(direct.contains(&x.node()) ? Decides::directly : indirectly);
  }
}

bool Program::is_decided_by(std::size_t i, const Tensor& x) const {
  return decides_[i] != Decides::nothing && x.node().type.is_static() &&
         (decides_[i] == Decides::directly || x.size() <= most_keyed_elements);
}

bool Program::can_specialize(const Tensors& inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_decided_by(i, inputs[i]) && !inputs[i].node().has_data()) return false;
  }
  return std::ranges::all_of(tensors_in(inputs), has_static_shape);
}

Key Program::signature_of(const Tensors& inputs) const {
  Key key;
  key << id_;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sign(key, inputs[i]);
    if (is_decided_by(i, inputs[i])) sign_elements(key, inputs[i]);
  }
  return key;
}

void sign_elements(Key& key, const Tensor& x) {
  std::string bytes(byte_size(x.dtype(), x.size()), '\0');
  x.copy_to(bytes.data(), x.dtype());
  key << bytes;
}

Stage first_stage(const Dag& graph, const Trace& trace, Device device) {
  const Tensors order = topological_order(graph.roots());
  const Target& target = target_of(device);
  if (std::ranges::any_of(order, [&](const Tensor& x) { return is_too_long_to_unroll(x, target); }))
    return first_stage(chunk_long_recurrences(graph, order, target), trace, device);
  Stage stage =
      std::ranges::all_of(order, has_static_shape) ? Stage{graph} : StageCutter(graph).run(order);
  stage.prefix = shown("raised", raise_patterns(stage.prefix));
  stage.device = device;
  stage.guards = trace.guards();
  stage.changing = changing_variables(graph);
  return stage;
}

Tensors placeholders_for(const Program& program, const Tensors& inputs, Device device) {
  Tensors placeholders;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const NoGrad no_grad;
    const auto placeholder = [device](const Tensor& x) {
      return make_placeholder(x.node().type, device);
    };
    placeholders.push_back(program.is_decided_by(i, inputs[i])
                               ? inputs[i].to(Device()).clone()
                               : map_tensors(inputs[i], placeholder));
  }
  return placeholders;
}

Stage specialize(const Program& program, const Tensors& inputs, Device device, Trace::Mode mode) {
  const Tensors placeholders = placeholders_for(program, inputs, device);
  Trace trace(mode);
  const GradMode recording(true);
  const DeviceScope constants_on{Device()};
  const Dag graph = trace.finish(tensors_in(placeholders), program.script.run(placeholders));
  Stage stage = first_stage(shown("replayed", graph), trace, device);
  stage.block = program.block;
  stage.donated = program.donated;
  return stage;
}

}  // namespace plait
