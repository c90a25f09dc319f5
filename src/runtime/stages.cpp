#include "runtime/stages.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "compiler/driver.hpp"
#include "compiler/passes/passes.hpp"
#include "core/tensor/sequence.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

using NodeSet = std::unordered_set<const Node*>;

/// Shapes, bounds and flags are no longer than this. Anything longer, and any float, is data that
/// differs from call to call and may need a gradient. What is computed from it is left to a stage.
constexpr std::int64_t most_keyed_elements = 16;

/// The inputs whose elements the node waits for.
std::span<const Tensor> deciding_inputs(const Node& node) {
  if (node.op == nullptr || node.has_data()) return {};
  std::size_t count = node.op->value_inputs;
  for (const Attribute& attribute : node.attributes) {
    if (std::holds_alternative<Pending>(attribute.value)) ++count;
  }
  return std::span(node.inputs).last(count);
}

void sign(Key& key, const Tensor& x) {
  key << is_listed(x);
  if (!is_listed(x)) {
    key << x.shape();
    return;
  }
  key << is_absent(x) << x.node().inputs.size();
  for (const Tensor& item : x.node().inputs) sign(key, item);
}

enum class Part : std::uint8_t { front, host, rest };

class Cutter {
 public:
  explicit Cutter(const Dag& graph)
      : graph_(graph), fixed_(graph, true), front_{graph.inputs, {}} {}

  Stage run(const Tensors& order) && {
    for (const Tensor& x : order) place(x);
    if (!advances_) require_static(graph_);
    Dag rest{{}, graph_.outputs, graph_.updates};
    for (const Tensor& x : graph_.effects)
      (part_of(x) == Part::front ? front_ : rest).effects.push_back(x);
    for (const Tensor& x : rest.roots()) hand_over(x);

    const bool is_last = !has_rest_ && rest.updates.empty();
    Dag host{front_.inputs, is_last ? graph_.outputs : handed_over_};
    std::ranges::copy(front_.outputs, std::back_inserter(host.inputs));
    rest.inputs = std::move(handed_over_);
    return {std::move(front_), Script(host),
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
    advances_ |= part == Part::front && (waits || node.op->on_host);
    if (node.op->on_host) {
      part = std::max(part, Part::host);
    } else if (part != Part::front || waits || !node.type.is_static()) {
      part = Part::rest;
    }
    has_rest_ |= part == Part::rest;
    if (part == Part::host)
      std::ranges::for_each(node.inputs, [this](const Tensor& y) { give_out(y); });
    if (part != Part::rest) return;
    for (const Tensor& input : deciding_inputs(node)) hand_over(input);
    for (const Tensor& input : node.inputs) {
      // Weights stay what they are, so that the next stage can fold and pack them.
      if (part_of(input) != Part::front || !fixed_.contains(input)) hand_over(input);
    }
  }

  /// Lets the host see x.
  void give_out(const Tensor& x) {
    if (part_of(x) != Part::front || x.node().op == nullptr || fixed_.contains(x)) return;
    if (given_out_.insert(&x.node()).second) front_.outputs.push_back(x);
  }

  /// Lets the rest see x.
  void hand_over(const Tensor& x) {
    if (part_of(x) == Part::rest || x.node().has_data() || !handed_.insert(&x.node()).second)
      return;
    give_out(x);
    handed_over_.push_back(x);
  }

  const Dag& graph_;
  FixedNodes fixed_;
  Dag front_;
  NodeMap<Part> parts_;
  NodeSet given_out_;
  NodeSet handed_;
  Tensors handed_over_;
  bool has_rest_ = false;
  /// Whether the next stage will know more than this one.
  bool advances_ = false;
};

}  // namespace

Program::Program(const Dag& graph) : script(graph), id_(Node().id) {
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
  return std::ranges::all_of(tensors_in(inputs),
                             [](const Tensor& x) { return x.node().type.is_static(); });
}

Key Program::signature_of(const Tensors& inputs) const {
  Key key;
  key << id_;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sign(key, inputs[i]);
    if (!is_decided_by(i, inputs[i])) continue;
    std::string bytes(byte_size(inputs[i].dtype(), inputs[i].size()), '\0');
    inputs[i].copy_to(bytes.data(), inputs[i].dtype());
    key << bytes;
  }
  return key;
}

Stage specialize(const Program& program, const Tensors& inputs, Device device, Trace::Mode mode) {
  Tensors stand_ins;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const NoGrad no_grad;
    const auto stand_in = [device](const Tensor& x) {
      return make_placeholder(x.node().type, device);
    };
    stand_ins.push_back(program.is_decided_by(i, inputs[i]) ? inputs[i].to(Device()).clone()
                                                            : map_tensors(inputs[i], stand_in));
  }
  Trace trace(mode);
  const GradMode recording(true);
  const DeviceScope constants_on{Device()};
  const Dag graph =
      shown("replayed", trace.finish(tensors_in(stand_ins), program.script.run(stand_ins)));
  const Tensors order = topological_order(graph.roots());
  const bool is_whole =
      std::ranges::all_of(order, [](const Tensor& x) { return x.node().type.is_static(); });
  Stage stage = is_whole ? Stage{graph} : Cutter(graph).run(order);
  stage.front = shown("raised", raise_patterns(stage.front));
  return stage;
}

}  // namespace plait
