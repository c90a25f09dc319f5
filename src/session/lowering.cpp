#include "session/lowering.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/tensor/sequence.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "session/graph_state.hpp"
#include "session/lowered.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

using Span = std::span<const Tensor>;

Tensors copy_of(Span tensors) { return {tensors.begin(), tensors.end()}; }

/// The message, followed by the elements of each tensor, without its dtype and shape.
std::string format_data(const std::string& message, Span data) {
  std::string text = message;
  for (const Tensor& x : data) {
    const std::string full = to_string(x);
    if (!text.empty() && !text.ends_with(' ')) text += ' ';
    text += full.substr(0, full.rfind(fmt::format(" {}[", to_string(x.dtype()))));
  }
  return text;
}

/// Derives a different RNG key for each iteration of a loop.
Tensor key_for_iteration(const Tensor& key, const Tensor& iteration) {
  constexpr std::uint64_t odd = 0xd1342543de82ef95;
  constexpr std::uint64_t step = 0xda942042e4dd58b5;
  return (key * odd) + (astype(iteration, DType::uint64) * step);
}

/// `initial` holds the `count` loop variables, and then the graph variables that the loop assigns.
Tensors lower_loop(const Tensor& trips, const Tensors& initial, std::size_t count,
                   const Closure& test, const Closure& step) {
  // Maps (values, variables) to (condition, values, variables).
  const auto tested = [&](const Tensor& iteration, const Tensors& state, const Tensors& captures) {
    Tensors results = replay(*test.graph, appended(appended({iteration}, state), captures));
    results.insert(results.begin() + 1, state.begin(), state.begin() + count);
    return results;
  };

  ClosureBuilder body;
  const auto captured = [&](Tensors values) {
    for (Tensor& value : values) value = body.capture(value);
    return values;
  };
  const Tensors first = tested(scalar_tensor(-1, DType::int64), initial, test.captures);
  Tensors inputs{body.parameter(trips)};
  body.parameter(first[0]);
  for (const Tensor& value : initial) inputs.push_back(body.parameter(value));
  const Tensors next = replay(*step.graph, appended(inputs, captured(step.captures)));
  const Tensors outputs = tested(inputs[0], next, captured(test.captures));
  return loop(trips, first[0], {first.begin() + 1, first.end()}, std::move(body).finish(outputs));
}

/// Lowers the nodes of the whole run, or of one branch, loop or gradient in it.
class Frame {
 public:
  Frame(VariableStore& store, const LoweringOptions& options)
      : options_(options),
        store_(&store),
        has_effects_(options.has_effects),
        values_(options.given) {}

  Tensors evaluate(const Tensors& roots) {
    const auto is_given = [this](const Node& node) { return values_.contains(&node); };
    Tensors order = schedule(roots, is_given, has_effects_);
    std::erase_if(order, [&](const Tensor& x) {
      return !is_symbol(x) || is_given(x.node()) || is_op(x, variable_op);
    });
    for (const Tensor& x : order) {
      if (is_op(x, unsupported_op))
        fail_at(x.node().origin.get(), Call(x).attr<std::string>("message"));
      if (options_.given.contains(&x.node()))
        fail("\"{}\" cannot be fed, since it lies in a branch or a loop", name_of(x));
    }
    for (const Tensor& x : order) {
      const OriginScope origin(x.node().origin);
      values_[&x.node()] = store_->finish(x, lower(x, gather_operands(x)));
    }
    Tensors results;
    for (const Tensor& x : roots) results.push_back(value_of(x, x));
    return results;
  }

 private:
  /// A frame for a Closure within `outer`.
  Frame(Frame* outer, bool has_effects)
      : options_(outer->options_), outer_(outer), has_effects_(has_effects) {}

  Tensor value_of(const Tensor& x, const Tensor& reader) {
    if (!is_symbol(x)) return x;
    const auto found = values_.find(&x.node());
    return found != values_.end() ? found->second : store_->read(x, reader);
  }

  Tensors gather_operands(const Tensor& x) {
    const Node& node = x.node();
    if (node.op == &noop_initializer_op || (is_effect(node) && !has_effects_)) return {};
    Tensors operands;
    for (const Tensor& input : node.inputs) {
      const bool is_replaced = node.op == &assign_op && operands.empty() &&
                               Call(x).attr<Change>("change") == Change::set;
      operands.push_back(is_replaced ? Tensor() : value_of(input, x));
    }
    return operands;
  }

  /// This frame's placeholder for a value of the enclosing frame.
  Tensor capture(const Tensor& value) {
    if (!value.defined() || is_concrete(value)) return value;
    Tensor& placeholder = captured_[&value.node()];
    if (!placeholder.defined()) placeholder = builder_.capture(value);
    return placeholder;
  }

  /// The values that a node was computed from.
  Tensors operands_of(const Tensor& x) {
    if (const auto found = operands_.find(&x.node()); found != operands_.end())
      return found->second;
    Tensors operands = outer_->operands_of(x);
    for (Tensor& operand : operands) operand = capture(operand);
    return operands;
  }

  Tensor lower(const Tensor& x, const Tensors& operands) {
    operands_[&x.node()] = operands;
    Tensor value = compute(x, operands);
    const auto breakpoint = options_.breakpoints.find(&x.node());
    if (!has_effects_ || breakpoint == options_.breakpoints.end()) return value;
    Tensors shown = operands;
    std::erase_if(shown, [](const Tensor& y) { return !y.defined() || is_sequence(y); });
    shown.push_back(value);
    add_effect(x, shown, "", [x, callback = breakpoint->second](const Tensors& data) {
      callback(x, {data.begin(), data.end() - 1}, has_value(x) ? data.back() : Tensor());
    });
    return value;
  }

  Tensor compute(const Tensor& x, const Tensors& operands) {
    const Node& node = x.node();
    const Op* op = node.op;
    if (op == &placeholder_op) {
      fail("the placeholder \"{}\" must be fed a value of {}{}", name_of(x), to_string(x.dtype()),
           node.type.ranked ? fmt::format(" {}", to_string(x.shape())) : "");
    }
    if (op == &loop_value_op) fail("\"{}\" has a value only inside of its loop", name_of(x));
    if (op == &assign_op) return lower_assign(x, operands);
    if (op == &cond_op || op == &while_op) return lower_control_flow(x, operands);
    if (op == &gradients_op) return lower_gradients(x, operands);
    if (is_effect(node) && has_effects_) print_or_assert(x, operands);
    if (!has_value(x)) return dummy_value();
    const bool is_identity = op == &constant_op || op == &default_op || op == &transfer_op ||
                             (op == &identity_op && !node.blocks_grad);
    return is_identity ? operands[0] : reapply(x, operands);
  }

  Tensor lower_assign(const Tensor& x, const Tensors& operands) {
    const Tensor& variable = x.node().inputs[0];
    Tensor value = operands[1];
    if (const auto change = Call(x).attr<Change>("change"); change != Change::set)
      value = change == Change::add ? operands[0] + value : operands[0] - value;
    value = check_assigned_shape(value, variable).detach();
    store_->write(variable, value, x);
    return value;
  }

  void add_effect(const Tensor& x, const Tensors& data, const std::string& message,
                  HostCallback callback) {
    const Tensor token = store_->read(effects_token(), x);
    const Tensor next =
        effect(token, data, std::string(x.node().op->name), message, std::move(callback));
    store_->write(effects_token(), next, x);
  }

  void print_or_assert(const Tensor& x, const Tensors& operands) {
    const auto message = Call(x).attr<std::string>("message");
    if (is_op(x, print_op)) {
      return add_effect(x, operands, message, [message](const Tensors& data) {
        fmt::print(stderr, "{}\n", format_data(message, data));
      });
    }
    add_effect(x, operands, message, [message, origin = x.node().origin](const Tensors& data) {
      if (data[0].item<bool>()) return;
      fail_at(origin.get(), format_data(message.empty() ? "an assertion failed" : message,
                                        Span(data).subspan(1)));
    });
  }

  /// The variables that a branch or a loop returns after its results.
  Tensors changed_by(const Tensor& x) const {
    Tensors changed;
    NodeSet seen;
    bool has_effects = !options_.breakpoints.empty();
    for (const Subgraph& subgraph : subgraphs_of(x)) {
      has_effects |= subgraph.has_effects;
      for (const Tensor& variable : subgraph.assigned) {
        if (seen.insert(&variable.node()).second) changed.push_back(variable);
      }
    }
    if (has_effects && has_effects_) changed.push_back(effects_token());
    return changed;
  }

  /// A subgraph as a function that returns its results, and then the values of `changed`. A loop's
  /// subgraph takes the iteration number, its parameters, and the values of `changed`.
  Closure enclose(const Subgraph& subgraph, const NodeMap<Tensor>& outside,
                  const Tensors& changed) {
    Frame inner(this, has_effects_);
    const bool is_loop = !subgraph.parameters.empty();
    const Tensor iteration =
        is_loop ? inner.builder_.parameter(scalar_tensor(0, DType::int64)) : Tensor();
    for (const Tensor& x : subgraph.parameters)
      inner.values_[&x.node()] = inner.builder_.parameter(x);
    for (const Tensor& x : changed) {
      inner.entered_[&x.node()] =
          is_loop ? inner.builder_.parameter(x) : inner.capture(outside.at(&x.node()));
    }
    for (const Tensor& x : subgraph.captures) {
      if (inner.entered_.contains(&x.node())) continue;
      const Tensor value = inner.capture(outside.at(&x.node()));
      inner.values_[&x.node()] =
          is_loop && is_op(x, draw_key_op) ? key_for_iteration(value, iteration) : value;
    }
    const Tensors results = inner.evaluate(appended(subgraph.results, changed));
    return std::move(inner.builder_).finish(results);
  }

  Tensor lower_control_flow(const Tensor& x, const Tensors& operands) {
    const Tensors changed = changed_by(x);
    NodeMap<Tensor> outside;
    for (std::size_t i = 0; i < operands.size(); ++i)
      outside[&x.node().inputs[i].node()] = operands[i];
    if (!changed.empty() && same_node(changed.back(), effects_token()))
      outside[&effects_token().node()] = store_->read(effects_token(), x);
    const Closure first = enclose(subgraphs_of(x)[0], outside, changed);
    const Closure second = enclose(subgraphs_of(x)[1], outside, changed);

    Tensors results;
    if (is_op(x, cond_op)) {
      results = branch(operands[0], first, second);
    } else {
      const std::size_t count = subgraphs_of(x)[0].parameters.size();
      Tensors initial = copy_of(Span(operands).subspan(1, count));
      for (const Tensor& variable : changed) initial.push_back(outside.at(&variable.node()));
      results = lower_loop(operands[0], initial, count, first, second);
    }
    const std::size_t own = results.size() - changed.size();
    for (std::size_t i = 0; i < changed.size(); ++i) store_->write(changed[i], results[own + i], x);
    results.resize(own);
    return as_sequence(results);
  }

  /// Lowers the path from the xs to the ys once more, as a function of the xs.
  Tensor lower_gradients(const Tensor& node, const Tensors& operands) {
    const auto y_count = Call(node).attr<std::size_t>("ys");
    const auto x_count = Call(node).attr<std::size_t>("xs");
    const Tensors ys = copy_of(Span(node.node().inputs).first(y_count));
    const Tensors xs = copy_of(Span(node.node().inputs).subspan(y_count, x_count));
    Tensors arguments = copy_of(Span(operands).subspan(y_count, x_count));

    Frame inner(this, false);
    NodeMap<Tensor> copies;
    NodeMap<std::size_t> positions;
    for (const Tensor& x : xs) {
      positions.emplace(&x.node(), positions.size());
      copies[&x.node()] = inner.builder_.parameter(x);
    }
    const auto is_given = [this](const Node& each) { return options_.given.contains(&each); };
    const auto has_copy = [&](const Tensor& x) { return copies.contains(&x.node()); };
    for (const Tensor& x : gradient_path(ys, xs, is_given)) {
      const Tensors& inputs = x.node().inputs;
      if (is_given(x.node()) || x.node().blocks_grad || is_op(x, assign_op) ||
          std::ranges::none_of(inputs, has_copy))
        continue;
      Tensors values = operands_of(x);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        // A variable may have been assigned since the path read it.
        if (is_op(inputs[i], variable_op) && has_copy(inputs[i]))
          arguments[positions.at(&inputs[i].node())] = values[i];
        values[i] = has_copy(inputs[i]) ? copies.at(&inputs[i].node()) : inner.capture(values[i]);
      }
      const OriginScope origin(x.node().origin);
      Tensor value = inner.lower(x, values);
      if (has_copy(x)) {
        // One x is computed from another. Its gradient is that of a zero added to it.
        Tensor& argument = arguments[positions.at(&x.node())];
        argument = zeros_like(argument);
        value = value + copies.at(&x.node());
      }
      copies[&x.node()] = value;
    }
    Tensors results;
    for (const Tensor& y : ys)
      results.push_back(has_copy(y) ? copies.at(&y.node())
                                    : inner.capture(operands[results.size()]));
    return derivative(std::move(inner.builder_).finish(results), arguments,
                      copy_of(Span(operands).first(y_count)),
                      copy_of(Span(operands).subspan(y_count + x_count)));
  }

  const LoweringOptions& options_;
  Frame* outer_ = nullptr;
  /// Within a Closure, the values of the variables on entry.
  NodeMap<Tensor> entered_;
  SequentialStore own_{[this](const Tensor& variable) { return entered_.at(&variable.node()); }};
  VariableStore* store_ = &own_;
  bool has_effects_;
  ClosureBuilder builder_;
  NodeMap<Tensor> captured_;
  NodeMap<Tensor> values_;
  NodeMap<Tensors> operands_;
};

}  // namespace

Tensor SequentialStore::read(const Tensor& variable, const Tensor& /*reader*/) {
  Tensor& value = values_[&variable.node()];
  if (!value.defined()) value = first_(variable);
  return value;
}

void SequentialStore::write(const Tensor& variable, const Tensor& value, const Tensor& /*writer*/) {
  values_[&variable.node()] = value;
  if (is_written_.insert(&variable.node()).second) written_.push_back(variable);
}

const Tensor& effects_token() {
  static const Tensor token = [] {
    Tensor variable = make_placeholder({DType::bool_});
    variable.node().op = &variable_op;
    variable.node().symbol = std::make_unique<GraphSymbol>();
    return variable;
  }();
  return token;
}

Tensor dummy_value() { return scalar_tensor(true, DType::bool_); }

NodeSet late_nodes(const Tensors& order) {
  NodeSet late;
  const auto is_late = [&](const Tensor& x) { return late.contains(&x.node()); };
  const auto assigns = [](const Subgraph& subgraph) { return !subgraph.assigned.empty(); };
  for (const Tensor& x : order) {
    if (is_op(x, assign_op) || is_op(x, barrier_op) ||
        std::ranges::any_of(subgraphs_of(x), assigns) ||
        std::ranges::any_of(x.node().inputs, is_late) ||
        std::ranges::any_of(x.node().after, is_late))
      late.insert(&x.node());
  }
  return late;
}

Tensors schedule(const Tensors& roots, const NodeTest& is_given, bool has_effects) {
  Tensors order = topological_order(roots, [&](const Node& node) {
    return !node.symbol || is_given(node) || (!has_effects && is_effect(node));
  });
  // One variable's initial value may be computed from another's.
  const auto initializes = [](const Tensor& x) {
    return is_op(x, assign_op) && Call(x).attr<bool>("initial");
  };
  if (std::ranges::any_of(order, initializes)) return order;
  const NodeSet late = late_nodes(order);
  std::ranges::stable_partition(order, [&](const Tensor& x) { return !late.contains(&x.node()); });
  return order;
}

Tensors lower_nodes(const Tensors& fetches, VariableStore& store, const LoweringOptions& options) {
  return Frame(store, options).evaluate(fetches);
}

}  // namespace plait
