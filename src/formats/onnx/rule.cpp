// Finding and calling rules.
#include "formats/onnx/rule.hpp"

#include <map>

#include "core/tensor/sequence.hpp"
#include "formats/onnx/rules/families.hpp"
#include "plait/rules.hpp"

namespace plait::onnx {
namespace {

/// Removes the text up to the first `separator` from `rest`, and returns it.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view head = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(head.size() + 1, rest.size()));
  return head;
}

/// A deferred node keeps all its attributes, so that the exporter can write it back.
constexpr StatelessRule deferred_node{
    "onnx", [](Tensors inputs, Attributes attributes) {
      const Node node(std::move(inputs), std::move(attributes));
      const Rule& rule = *find_rule(node.op());
      const auto is_list = [](const Tensor& x) { return x.defined() && is_sequence(x); };
      if (rule.traits.needs != Needs::replay && std::ranges::any_of(node.inputs, is_list))
        fail("it takes tensors, not sequences");
      const auto first = std::ranges::find_if(node.inputs, &Tensor::defined);
      const DeviceScope for_constants(first == node.inputs.end() ? get_device() : home_of(*first));
      return rule.run(node);
    }};

/// The positions of the inputs whose elements the rule reads.
std::vector<std::size_t> value_inputs_of(const Node& node, const Traits& traits) {
  // MelWeightMatrix has this many.
  constexpr std::size_t most = 5;
  std::vector<std::size_t> values;
  if (traits.needs != Needs::values && traits.needs != Needs::replay) return values;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.has_input(i) && traits.is_setting(i)) values.push_back(i);
  }
  if (values.size() > most) fail("{} inputs are too many", node.inputs.size());
  return values;
}

const std::map<std::string_view, Rule>& all_rules() {
  static const auto rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto family : {attention_rules,    code_rules,          control_rules,
                              creation_rules,     elementwise_rules,   indexing_rules,
                              loss_rules,         manipulation_rules,  microsoft_attention_rules,
                              microsoft_rules,    normalization_rules, product_rules,
                              quantization_rules, random_rules,        recurrent_rules,
                              reduction_rules,    resize_rules,        sampling_rules,
                              selection_rules,    sequence_rules,      signal_rules,
                              stateful_rules,     window_rules}) {
      for (const Rule& rule : family()) all.emplace(rule.op, rule);
    }
    return all;
  }();
  return rules;
}

}  // namespace

Node::Node(std::string_view op, std::int64_t opset, Integers wanted)
    : attributes{{".op", std::string(op)}, {".opset", opset}, {".wanted", std::move(wanted)}} {}

const Tensor& Node::input(std::size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs[i];
}

bool Node::has(std::string_view name) const {
  return std::ranges::find(attributes, name, &Attribute::name) != attributes.end();
}

std::int64_t Node::integer(std::string_view name) const {
  const auto& values = get<Integers>(name, "an integer");
  if (values.size() != 1) fail("the attribute {} must be an integer", name);
  return values.front();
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
  if (const One* one = std::get_if<One>(&function)) return {(*one)(node)};
  Tensors results = std::get<Several>(function)(node);
  results.resize(node.output_count());
  for (std::int64_t i = 0; i < node.output_count(); ++i) {
    if (node.wants(i) && !results[i].defined()) fail("it has no output {}", i);
  }
  return results;
}

Tensors Rule::operator()(Node node) const {
  // This skips the result types, and keeps Node::body, which a deferred node cannot carry.
  if (traits.needs <= Needs::ranks && can_run_now(node.inputs, {traits.needs})) return run(node);
  const auto type_of = traits.type != nullptr ? traits.type : like_input<0>;
  DeferOptions options{.needs = traits.needs, .values = value_inputs_of(node, traits)};
  std::vector<Type> types;
  for (std::int64_t i = 0; i < node.output_count(); ++i) {
    options.wanted.push_back(node.wants(i));
    types.push_back(node.wants(i) ? type_of(node, i) : Type());
  }
  options.attributes = std::move(node.attributes);
  std::erase_if(options.attributes,
                [](const Attribute& each) { return each.name == ".op" || each.name == ".wanted"; });
  return defer(op, std::move(node.inputs), types, deferred_node, std::move(options));
}

const Rule* find_rule(std::string_view op) {
  const auto found = all_rules().find(op);
  return found == all_rules().end() ? nullptr : &found->second;
}

}  // namespace plait::onnx

std::map<std::string, std::vector<std::string>> plait::onnx_ops() {
  std::map<std::string, onnx::Texts> ops;
  for (const auto& [op, rule] : onnx::all_rules()) {
    if (op == onnx::max_pool_indices_name) continue;
    onnx::Texts& names = ops[std::string(op)];
    for (std::string_view rest = rule.traits.attributes; !rest.empty();) {
      std::string_view entry = onnx::take_until(rest, ' ');
      names.emplace_back(onnx::take_until(entry, '='));
    }
  }
  return ops;
}
