// The graph is replayed once. A node that depends on the length is expanded at both ends of the
// range, on placeholders. The two expansions must have one structure, and each of their ops is then
// padded by its rule.
#include "compiler/padding/pad.hpp"

#include <algorithm>

#include "compiler/padding/rules.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

using Form = PaddedGraph::Input::Form;
using RangedValues = std::vector<Ranged>;

Tensors nodes_of(const RangedValues& values) {
  Tensors nodes;
  for (const Ranged& x : values) nodes.push_back(x.node);
  return nodes;
}

/// A constant that an expansion made from sizes alone, such as a table of positions.
Ranged ranged_constant(const Tensor& lowest, const Tensor& highest) {
  if (same_node(lowest, highest)) return Ranged(highest);
  Ranged result(highest, lowest.shape());
  const Tensor start = slice(highest, Shape(lowest.ndim(), 0), lowest.shape());
  if (start.to_vector<double>() == lowest.to_vector<double>() && is_floating(lowest.dtype()))
    return result;
  if (is_floating(lowest.dtype())) fail("a constant depends on the length");
  const Ranged sizes = Ranged::sizes(lowest, start);
  if (sizes.is_sizes() && (result.grows() || lowest.dtype() == DType::bool_))
    fail("a table depends on the length");
  return result.grows() ? result : sizes;
}

class Padder {
 public:
  Padder(LengthRange range, Device device) : range_(range), length_(range, device) {
    add_input(length_.input(), {Form::length});
  }

  Ranged input(const Tensor& x, std::size_t source, const std::optional<GrowingAxis>& growth) {
    if (x.node().has_data() && growth) fail("the elements of a growing input decide a shape");
    if (!growth) return Ranged(x.node().has_data() ? x : add_input(x, {Form::given, source}));
    Shape lowest = x.shape();
    Shape highest = x.shape();
    lowest[growth->axis] = growth->at(range_.lowest);
    highest[growth->axis] = growth->at(range_.highest);
    const Tensor flat = make_placeholder({x.dtype(), {element_count(highest)}}, x.device());
    Ranged value = reshape_ranged({add_input(flat, {Form::flat, source}), {element_count(lowest)}},
                                  lowest, highest, length_);
    growing_inputs_.emplace(&value.node.node(), std::pair(value.node, source));
    return value;
  }

  RangedValues replay(const Dag& graph, const RangedValues& inputs) {
    NodeMap<Ranged> values;
    for (std::size_t i = 0; i < inputs.size(); ++i) values[&graph.inputs[i].node()] = inputs[i];
    const auto values_of = [&](const Tensors& nodes) {
      RangedValues found;
      for (const Tensor& x : nodes) found.push_back(values.at(&x.node()));
      return found;
    };
    const auto is_leaf = [&](const Node& node) {
      return node.has_data() || values.contains(&node);
    };
    for (const Tensor& x : topological_order(graph.roots(), is_leaf)) {
      const Node& node = x.node();
      if (values.contains(&node)) continue;
      values[&node] = node.is_recorded() ? visit(x, values_of(node.inputs))
                                         : Ranged(node.is_reading() ? read(node.source) : x);
    }
    return values_of(graph.outputs);
  }

  PaddedGraph finish(const RangedValues& results, Trace& trace) && {
    PaddedGraph padded;
    Tensors outputs;
    for (const Ranged& x : results) {
      if (x.counts_padding || is_sequence(x.node)) fail("an output cannot be padded");
      const bool is_cache =
          is_op(x.node, unchecked_put_op) && caches_.contains(&x.node.node().inputs.front().node());
      padded.outputs.push_back(
          {x.grows() ? std::optional(length_.growth_of(x)) : std::nullopt, is_cache});
      outputs.push_back(length_.value_of(x));
    }
    if (std::ranges::none_of(padded.outputs, &PaddedGraph::Output::is_cache))
      fail("no output appends to an input");
    std::ranges::copy(checks_, std::back_inserter(outputs));

    padded.graph = trace.finish({}, outputs);
    if (!padded.graph.effects.empty() || !padded.graph.updates.empty()) fail("it has effects");
    for (const Tensor& x : topological_order(outputs)) {
      if (!has_static_shape(x)) fail("a shape depends on computed data");
      if (!inputs_.contains(&x.node())) continue;
      padded.graph.inputs.push_back(x);
      padded.inputs.push_back(inputs_.at(&x.node()).second);
    }
    return padded;
  }

 private:
  /// For a node of the expansion at the highest length: its twin at the lowest, and its value.
  using Twins = NodeMap<std::pair<Tensor, Ranged>>;

  Tensor add_input(const Tensor& x, PaddedGraph::Input description) {
    inputs_.emplace(&x.node(), std::pair(x, description));
    return x;
  }

  /// The first append to an input writes into that input's own padding.
  Tensor with_room(const Ranged& x, std::int64_t count) {
    const int axis = x.axis.value();
    const auto input = growing_inputs_.extract(&x.node.node());
    if (!input) {
      Shape amounts(2 * static_cast<std::size_t>(x.node.ndim() - axis), 0);
      amounts.back() = count;
      return pad(x.node, amounts);
    }
    Type type = x.node.node().type;
    type.shape[axis] += count;
    Tensor cache =
        add_input(make_placeholder(type, x.node.device()), {Form::cache, input.mapped().second});
    caches_.insert(&cache.node());
    return cache;
  }

  Ranged visit(const Tensor& x, const RangedValues& inputs) {
    if (std::ranges::all_of(inputs, &Ranged::is_fixed)) return Ranged(reapply(x, nodes_of(inputs)));
    // Only evaluation is padded.
    if (x.node().op->name == "in_training") return inputs.front();
    const OriginScope origin(x.node().origin);
    if (is_op(x, shape_of_op) && has_static_shape(inputs[0].node)) {
      const Shape& lowest = inputs[0].lowest_shape;
      return Ranged::sizes(tensor(lowest, {std::ssize(lowest)}), shape_of(inputs[0].node));
    }
    const auto deciding = std::span(inputs).last(deciding_inputs(x.node()).size());
    const auto is_known = [](const Ranged& y) { return y.node.node().has_data() && !y.grows(); };
    // Nothing is known of how a function that the user gave depends on sizes.
    const auto is_opaque = [](const Attribute& each) {
      return std::holds_alternative<std::shared_ptr<const void>>(each.value);
    };
    if (!std::ranges::all_of(deciding, is_known) ||
        std::ranges::any_of(x.node().attributes, is_opaque))
      fail("{}: it cannot be worked out for a range of lengths", x.node().op->name);
    if (is_op(x, if_op)) return visit_branch(Call(x), inputs);
    if (is_op(x, arange_op)) return visit_arange(x, inputs);
    return expand_at_both_ends(x, inputs, deciding.size());
  }

  Ranged visit_branch(const Call& call, const RangedValues& inputs) {
    if (inputs.back().is_sizes()) fail("if: its condition depends on the length");
    using Body = std::shared_ptr<const Dag>;
    const bool holds = inputs.back().node.item<bool>();
    const Body yes = call.attr<Body>("then_branch");
    const Body taken = holds ? yes : call.attr<Body>("else_branch");
    const auto first = inputs.begin() + (holds ? 0 : std::ssize(yes->inputs));
    return sequence_of(replay(*taken, {first, first + std::ssize(taken->inputs)}));
  }

  static Ranged sequence_of(RangedValues items) {
    Ranged sequence(as_sequence(nodes_of(items)));
    if (!std::ranges::all_of(items, &Ranged::is_fixed)) sequence.items = std::move(items);
    return sequence;
  }

  [[nodiscard]] Ranged visit_arange(const Tensor& x, const RangedValues& bounds) const {
    const auto is_real = [](const Ranged& y) { return is_floating(y.node.dtype()); };
    if (std::ranges::any_of(bounds, is_real) || bounds[2].is_sizes() ||
        bounds[2].node.item<std::int64_t>() != 1)
      fail("arange: it does not count integers one by one");
    const Tensor lowest = reapply(x, {bounds[0].lowest(), bounds[1].lowest(), bounds[2].node});
    const Tensor highest = reapply(x, nodes_of(bounds));
    if (lowest.shape() == highest.shape() && x.dtype() == DType::int64)
      return Ranged::sizes(lowest, highest);
    return {
        astype(reshape(length_.value_of(bounds[0]), Shape()) + arange(highest.size()), x.dtype()),
        lowest.shape()};
  }

  /// Placeholders for `x` at the lowest and at the highest length.
  static std::pair<Tensor, Tensor> stand_ins(const Ranged& x, Twins& twins) {
    if (!x.items.empty()) {
      Tensors lowest;
      Tensors highest;
      for (const Ranged& item : x.items)
        std::tie(lowest.emplace_back(), highest.emplace_back()) = stand_ins(item, twins);
      return {as_sequence(lowest), as_sequence(highest)};
    }
    if (!has_static_shape(x.node)) fail("a shape depends on computed data");
    const Tensor lowest = make_placeholder({x.node.dtype(), x.lowest_shape}, x.node.device());
    const Tensor highest = make_placeholder(x.node.node().type, x.node.device());
    twins[&highest.node()] = {lowest, x};
    return {lowest, highest};
  }

  /// The last `deciding` inputs are constants whose values the expansion needs.
  Ranged expand_at_both_ends(const Tensor& x, const RangedValues& inputs, std::size_t deciding) {
    const auto operands = std::span(inputs).first(inputs.size() - deciding);
    // An expansion may treat a number specially, such as an exponent. But if all its operands were
    // constants, it would be folded out of sight.
    const auto is_number = [](const Ranged& y) {
      return y.is_fixed() && y.node.node().has_data() && y.node.size() == 1;
    };
    const bool keeps_numbers = !std::ranges::all_of(operands, is_number);
    Twins twins;
    Tensors lowest;
    Tensors highest;
    for (const Ranged& y : inputs) {
      const bool stays = highest.size() >= operands.size() || (keeps_numbers && is_number(y));
      std::tie(lowest.emplace_back(), highest.emplace_back()) =
          stays ? std::pair(y.lowest(), y.node) : stand_ins(y, twins);
    }
    return zip(reapply(x, lowest), reapply(x, highest), twins);
  }

  Ranged zip(const Tensor& lowest, const Tensor& highest, Twins& twins) {
    const Node& node = highest.node();
    if (const auto known = twins.find(&node); known != twins.end()) {
      if (!same_node(known->second.first, lowest)) fail("the ops depend on the length");
      return known->second.second;
    }
    if (node.has_data() && lowest.node().has_data()) return ranged_constant(lowest, highest);
    if (!node.is_recorded() || !is_op(lowest, *node.op) ||
        lowest.node().inputs.size() != node.inputs.size() ||
        !(is_listed(highest) || (has_static_shape(lowest) && has_static_shape(highest))))
      fail("the ops depend on the length");
    RangedValues inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(zip(lowest.node().inputs[i], node.inputs[i], twins));
    Ranged value = is_listed(highest) ? sequence_of(std::move(inputs))
                                      : pad_op_call(lowest, highest, std::move(inputs));
    twins[&node] = {lowest, value};
    return value;
  }

  Ranged pad_op_call(const Tensor& lowest, const Tensor& highest, RangedValues inputs) {
    const bool is_alike = same_attributes(Call(lowest), Call(highest)) &&
                          std::ranges::none_of(inputs, &Ranged::grows);
    if (is_alike && std::ranges::any_of(inputs, &Ranged::is_sizes) &&
        keeps_sizes_affine(highest, inputs)) {
      Tensors at_lowest;
      for (const Ranged& x : inputs) at_lowest.push_back(x.lowest());
      return Ranged::sizes(reapply(highest, at_lowest), reapply(highest, nodes_of(inputs)));
    }
    for (Ranged& x : inputs) {
      if (x.is_sizes()) x = Ranged(length_.value_of(x));
    }
    if (is_alike) return Ranged(reapply(highest, nodes_of(inputs)));
    return pad_call({Call(lowest), Call(highest), std::move(inputs), length_,
                     std::bind_front(&Padder::with_room, this), checks_});
  }

  LengthRange range_;
  RunTimeLength length_;
  /// These maps keep their nodes alive, so that no address is reused.
  NodeMap<std::pair<Tensor, PaddedGraph::Input>> inputs_;
  /// The values of the growing inputs that nothing has appended to, each with its input's index.
  NodeMap<std::pair<Tensor, std::size_t>> growing_inputs_;
  std::unordered_set<const Node*> caches_;
  Tensors checks_;
};

}  // namespace

PaddedGraph pad_graph(const Dag& graph, const Tensors& inputs,
                      const std::vector<std::optional<GrowingAxis>>& growth, LengthRange range,
                      Device device) {
  if (!graph.updates.empty()) fail("it assigns variables");
  Trace trace(Trace::Mode::evaluation);
  const GradMode recording(true);
  const DeviceScope constants_on{Device()};
  Padder padder(range, device);
  RangedValues values;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    values.push_back(padder.input(inputs[i], i, growth[i]));
  const RangedValues results = padder.replay(graph, values);
  return std::move(padder).finish(results, trace);
}

}  // namespace plait
