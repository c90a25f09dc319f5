// A deferred node is (inputs...; .op, the caller's attributes, .wanted, .slots, .dtype, .kind), and
// has .rule too unless its rule is stateless. Undefined inputs are left out, and those whose
// elements the rule reads come last, where Op::value_inputs expects them; .slots has the original
// position of each. The node's value is the one wanted result, or else a sequence of the wanted
// ones.
#include "ops/control/deferred.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "core/graph/dag.hpp"
#include "core/tensor/sequence.hpp"

namespace plait {
namespace {

struct DeferredOp : Op {
  Needs needs;
  /// Null if each node has its own rule.
  decltype(StatelessRule::run) stateless;
};

/// What the attribute ".rule" points to.
struct CapturedRule {
  DeferredRule run;
  std::size_t input_count;
  std::vector<Type> results;
};

const CapturedRule& captured_rule(const Call& call) {
  return *static_cast<const CapturedRule*>(call.attr<std::shared_ptr<const void>>(".rule").get());
}

Tensors run_rule(const DeferredRule& rule, const Tensors& inputs, std::size_t result_count) {
  Tensors outputs = rule(inputs);
  if (outputs.size() < result_count)
    fail("it gave {} outputs, but {} are needed", outputs.size(), result_count);
  return outputs;
}

/// Later nodes were recorded with the declared dtypes, so the rule must keep to them.
Tensors run_captured_rule(const Call& call) {
  const CapturedRule& rule = captured_rule(call);
  Tensors inputs = deferred_inputs(call);
  inputs.resize(rule.input_count);
  Tensors outputs = run_rule(rule.run, inputs, rule.results.size());
  const auto& wanted = call.ints(".wanted");
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == 0 || outputs[i].dtype() == rule.results[i].dtype) continue;
    fail("output {} is {}, not {}; register the rule with the `dtypes` of its outputs", i,
         to_string(outputs[i].dtype()), to_string(rule.results[i].dtype));
  }
  return outputs;
}

/// apply() calls this once the shapes and the value inputs are known.
Tensor expand_deferred(const Call& call) {
  const Node& node = call.output().node();
  const auto& op = static_cast<const DeferredOp&>(*node.op);  // NOLINT(*-static-cast-downcast)
  if ((op.needs == Needs::replay || op.needs == Needs::mode) && records_a_model()) return {};
  if (op.needs == Needs::elements && !std::ranges::all_of(call.inputs(), is_concrete)) return {};
  if (op.needs == Needs::mode && replays_in_training() == false) return call.input(0);

  Tensors outputs = op.stateless != nullptr ? op.stateless(deferred_inputs(call), node.attributes)
                                            : run_captured_rule(call);
  const auto& wanted = call.ints(".wanted");
  Tensors results;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) results.push_back(std::move(outputs.at(i)));
  }
  return results.size() == 1 ? results.front() : as_sequence(results);
}

Shape declared_shape(const Call& call) {
  const auto& wanted = call.ints(".wanted");
  return captured_rule(call).results[std::ranges::find(wanted, 1) - wanted.begin()].shape;
}

/// The op record with these properties. Each is made on first use, and its address is its identity.
const Op& deferred_op(const StatelessRule& rule, Needs needs, std::size_t value_inputs,
                      Shape (*shape)(const Call&)) {
  using Properties = std::tuple<std::string_view, std::uintptr_t, Needs, std::size_t, bool>;
  static std::mutex mutex;
  static std::map<Properties, DeferredOp> ops;
  const Op op{
      .name = rule.name,
      .dtype = [](const Call& call) { return call.attr<DType>(".dtype"); },
      .shape = shape,
      .expand = expand_deferred,
      .value_inputs = value_inputs,
      .operands = needs == Needs::mode ? Operands::numbers : Operands::anything,
      .kind = [](const Call& call) { return call.attr<Type::Kind>(".kind"); },
      .on_host = needs == Needs::elements,
  };
  const Properties key{rule.name, reinterpret_cast<std::uintptr_t>(rule.run), needs, value_inputs,
                       shape != nullptr};
  const std::scoped_lock lock(mutex);
  return ops.try_emplace(key, DeferredOp{op, needs, rule.run}).first->second;
}

/// Removes the undefined inputs and moves the value inputs to the end. Returns the original
/// position of each input that is left, and how many of them are value inputs.
std::pair<std::vector<std::int64_t>, std::size_t> arrange_inputs(
    Tensors& inputs, const std::vector<std::size_t>& values) {
  std::vector<bool> is_value(inputs.size());
  for (const std::size_t i : values) is_value[i] = true;
  std::vector<std::int64_t> slots;
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].defined()) slots.push_back(i);
  }
  const std::size_t value_inputs =
      std::ranges::stable_partition(slots, [&](std::int64_t i) { return !is_value[i]; }).size();
  Tensors arranged;
  for (const std::int64_t i : slots) arranged.push_back(std::move(inputs[i]));
  inputs = std::move(arranged);
  return {std::move(slots), value_inputs};
}

}  // namespace

bool can_run_now(const Tensors& inputs, const DeferOptions& options) {
  const Needs needs = options.needs;
  if (needs == Needs::replay || needs == Needs::mode) return false;
  const auto is_known = [needs](const Tensor& x) {
    if (!x.defined() || needs == Needs::nothing) return true;
    if (needs == Needs::ranks) return is_ranked(x);
    if (needs == Needs::elements) return x.node().has_data();
    return has_static_shape(x) && (needs != Needs::no_symbols || !is_symbol(x));
  };
  const auto has_elements = [&](std::size_t i) {
    return i >= inputs.size() || !inputs[i].defined() || inputs[i].node().has_data();
  };
  return std::ranges::all_of(options.values, has_elements) && std::ranges::all_of(inputs, is_known);
}

Tensors defer(std::string_view op, Tensors inputs, const std::vector<Type>& results,
              std::variant<DeferredRule, StatelessRule> rule, DeferOptions options) {
  for (const std::size_t i : options.values) {
    if (i >= inputs.size()) fail("{}: it needs {} inputs, but has {}", op, i + 1, inputs.size());
  }
  const bool runs_now = can_run_now(inputs, options);
  auto* const captured = std::get_if<DeferredRule>(&rule);
  if (runs_now && captured != nullptr) return run_rule(*captured, inputs, results.size());

  const StatelessRule family =
      captured == nullptr
          ? std::get<StatelessRule>(rule)
          : StatelessRule{options.needs == Needs::mode ? "in_training" : "rule", {}};
  std::vector<bool>& wanted = options.wanted;
  wanted.resize(results.size(), true);
  Attributes attributes = std::move(options.attributes);
  attributes.emplace(attributes.begin(), ".op", std::string(op));
  attributes.emplace_back(".wanted", std::vector<std::int64_t>(wanted.begin(), wanted.end()));
  if (runs_now) return family.run(std::move(inputs), std::move(attributes));

  const bool is_single = std::ranges::count(wanted, true) == 1;
  const std::size_t first = std::ranges::find(wanted, true) - wanted.begin();
  const Type type =
      is_single ? results[first] : Type{.ranked = false, .kind = Type::Kind::sequence};
  const std::size_t input_count = inputs.size();
  auto [slots, value_inputs] = arrange_inputs(inputs, options.values);
  attributes.emplace_back(".slots", std::move(slots));
  attributes.emplace_back(".dtype", type.dtype);
  attributes.emplace_back(".kind", type.kind);
  Shape (*shape)(const Call&) = nullptr;
  if (captured != nullptr) {
    attributes.emplace_back(".rule",
                            std::shared_ptr<const void>(std::make_shared<CapturedRule>(
                                CapturedRule{std::move(*captured), input_count, results})));
    // A graph whose shapes are all static counts as ready to compile. So a node that may wait for
    // more than shapes must not declare one.
    if (type.ranked && options.needs <= Needs::shapes && value_inputs == 0) shape = declared_shape;
  }
  if (options.needs == Needs::mode) shape = same_as_input;
  const Tensor node = plait::apply(deferred_op(family, options.needs, value_inputs, shape),
                                   std::move(inputs), std::move(attributes));

  Tensors outputs(results.size());
  for (std::size_t i = 0, item = 0; i < results.size(); ++i) {
    if (wanted[i]) outputs[i] = is_single ? node : item_of(node, item++, results[i]);
  }
  return outputs;
}

Tensor in_training(std::string_view op, Tensors inputs, DeferredRule rule) {
  const Type result = inputs.front().node().type;
  return defer(op, std::move(inputs), {result}, std::move(rule), {.needs = Needs::mode}).front();
}

Tensors deferred_inputs(const Call& call) {
  const auto& slots = call.ints(".slots");
  Tensors inputs(slots.empty() ? 0 : std::ranges::max(slots) + 1);
  for (std::size_t i = 0; i < slots.size(); ++i) inputs[slots[i]] = call.input(i);
  return inputs;
}

}  // namespace plait
