// Finding and calling rules, and the op that holds a node until its rule can run.
#include "formats/onnx/rule.hpp"

#include <array>
#include <map>

#include "core/tensor/sequence.hpp"
#include "formats/onnx/rules/families.hpp"
#include "plait/rules.hpp"

namespace plait::onnx {
namespace {

template <class T>
const T& attribute_of(const Node& node, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  if (found == node.attributes.end()) fail("the attribute {} is missing", name);
  if (!std::holds_alternative<T>(found->value)) fail("the attribute {} must be {}", name, kind);
  return std::get<T>(found->value);
}

/// Removes the text up to the first `separator` from `rest`, and returns it.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view head = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(head.size() + 1, rest.size()));
  return head;
}

/// An op with several outputs is held as one that gives a sequence.
Tensor run_held(const Call& call) {
  const Node node(call);
  const Rule& rule = *find_rule(node.op());
  if (rule.traits.needs == Needs::replay && records_a_model()) return {};
  if (rule.traits.needs == Needs::elements && !std::ranges::all_of(call.inputs(), is_at_hand))
    return {};
  if (rule.traits.needs != Needs::replay && std::ranges::any_of(call.inputs(), is_sequence)) {
    fail("it takes tensors, not sequences");
  }
  const DeviceScope for_constants(call.inputs().empty() ? get_device() : home_of(call.input(0)));
  Tensors results = rule.run(node);
  if (rule.traits.outputs == 1) return results.front();
  for (Tensor& result : results) {
    if (!result.defined()) result = no_value(DType::float32);
  }
  return as_sequence(results);
}

Op held_op(std::size_t value_inputs, bool on_host = false) {
  return {.name = "onnx",
          .dtype = [](const Call& call) { return call.attr<DType>(".dtype"); },
          .expand = run_held,
          .value_inputs = value_inputs,
          .operands = Operands::anything,
          .kind = [](const Call& call) { return call.attr<Type::Kind>(".kind"); },
          .on_host = on_host};
}

/// By the number of inputs whose elements the rule reads. MelWeightMatrix has the most.
const std::array held_ops{held_op(0), held_op(1), held_op(2), held_op(3), held_op(4), held_op(5)};
const Op held_on_host_op = held_op(0, true);

/// The call lacks the inputs that its node left out, and has last those whose elements the rule
/// reads. ".slots" says where each belongs.
Tensor hold(Node node, const Traits& traits, const Type& type) {
  Integers places;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.has_input(i)) places.push_back(static_cast<std::int64_t>(i));
  }
  const bool reads_settings = traits.needs == Needs::values || traits.needs == Needs::replay;
  const std::size_t values = std::ranges::stable_partition(places, [&](std::int64_t i) {
                               return !reads_settings || !traits.is_setting(i);
                             }).size();
  if (values >= held_ops.size()) fail("{} inputs are too many", places.size());
  Tensors given;
  for (const std::int64_t i : places) given.push_back(node.inputs[i]);
  node.attributes.emplace_back(".slots", std::move(places));
  node.attributes.emplace_back(".dtype", type.dtype);
  node.attributes.emplace_back(".kind", type.kind);
  return plait::apply(traits.needs == Needs::elements ? held_on_host_op : held_ops[values],
                      std::move(given), std::move(node.attributes));
}

}  // namespace

Node::Node(std::string_view op, std::int64_t opset, Integers wanted)
    : attributes{{".op", std::string(op)}, {".opset", opset}, {".wanted", std::move(wanted)}} {}

Node::Node(const Call& held) : attributes(held.output().node().attributes) {
  const Integers& places = held.ints(".slots");
  inputs.resize(places.empty() ? 0 : std::ranges::max(places) + 1);
  for (std::size_t i = 0; i < places.size(); ++i) inputs[places[i]] = held.input(i);
}

const Tensor& Node::input(std::size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs[i];
}

bool Node::has(std::string_view name) const {
  return std::ranges::find(attributes, name, &Attribute::name) != attributes.end();
}

std::int64_t Node::integer(std::string_view name) const {
  const auto& values = attribute_of<Integers>(*this, name, "an integer");
  if (values.size() != 1) fail("the attribute {} must be an integer", name);
  return values.front();
}

const Integers& Node::integers(std::string_view name) const {
  return attribute_of<Integers>(*this, name, "a list of integers");
}

double Node::real(std::string_view name) const {
  return attribute_of<double>(*this, name, "a float");
}

const std::string& Node::text(std::string_view name) const {
  return attribute_of<std::string>(*this, name, "a string");
}

const Reals& Node::reals(std::string_view name) const {
  return attribute_of<Reals>(*this, name, "a list of floats");
}

const Texts& Node::texts(std::string_view name) const {
  return attribute_of<Texts>(*this, name, "a list of strings");
}

Ints Node::ints(std::string_view name, std::size_t i) const {
  return has_input(i) ? Ints(inputs[i]) : Ints(attr(name, Integers{}));
}

std::string_view Rule::admit(std::string_view name, std::string_view value) const {
  for (std::string_view rest = traits.attributes; !rest.empty();) {
    std::string_view choices = take_until(rest, ' ');
    const std::string_view known = take_until(choices, '=');
    if (known != name) continue;
    if (choices.empty()) return known;
    while (!choices.empty()) {
      if (take_until(choices, '|') == value) return known;
    }
  }
  return {};
}

Tensors Rule::run(const Node& node) const {
  if (const One* one = std::get_if<One>(&meaning)) return {(*one)(node)};
  Tensors results = std::get<Several>(meaning)(node);
  results.resize(node.output_count());
  for (std::int64_t i = 0; i < node.output_count(); ++i) {
    if (node.wants(i) && !results[i].defined()) fail("it has no output {}", i);
  }
  return results;
}

Tensors Rule::operator()(Node node) const {
  const auto has_rank = [](const Tensor& x) { return !x.defined() || x.node().type.ranked; };
  if (traits.needs == Needs::nothing ||
      (traits.needs == Needs::ranks && std::ranges::all_of(node.inputs, has_rank))) {
    return run(node);
  }
  const auto type_of = traits.type != nullptr ? traits.type : like_input<0>;
  if (traits.outputs == 1) {
    const Type type = type_of(node, 0);
    return {hold(std::move(node), traits, type)};
  }
  const Tensor all = hold(node, traits, {.kind = Type::Kind::sequence});
  Tensors results(node.output_count());
  for (std::int64_t i = 0; i < node.output_count(); ++i) {
    if (node.wants(i)) results[i] = item_of(all, i, type_of(node, i));
  }
  return results;
}

const Rule* find_rule(std::string_view op) {
  static const auto rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto family : families) {
      for (const Rule& rule : family()) all.emplace(rule.op, rule);
    }
    return all;
  }();
  const auto found = rules.find(op);
  return found == rules.end() ? nullptr : &found->second;
}

}  // namespace plait::onnx

std::map<std::string, std::vector<std::string>> plait::onnx_ops() {
  std::map<std::string, onnx::Texts> ops;
  for (const auto family : onnx::families) {
    for (const onnx::Rule& rule : family()) {
      if (rule.op == onnx::max_pool_indices_name) continue;
      onnx::Texts& names = ops[std::string(rule.op)];
      for (std::string_view rest = rule.traits.attributes; !rest.empty();) {
        std::string_view entry = onnx::take_until(rest, ' ');
        names.emplace_back(onnx::take_until(entry, '='));
      }
    }
  }
  return ops;
}
