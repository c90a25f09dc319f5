// The rules that users register with register_torch_rule().
#include <algorithm>

#include "formats/common/rules.hpp"
#include "formats/torch/rule.hpp"
#include "ops/control/deferred.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;

bool is_tensor_or_none(const Argument& argument) {
  return argument.kind == Kind::tensor || argument.kind == Kind::none;
}

SourceNode::Attribute list_attribute(const Node& node, int position) {
  const std::vector<Argument>& items = node.list(position);
  if (!items.empty() && items.front().kind == Kind::text) {
    std::vector<std::string> texts(items.size());
    std::ranges::transform(items, texts.begin(), &Argument::text);
    return texts;
  }
  const auto is_real = [](const Argument& item) { return is_floating(number_of(item).dtype()); };
  if (std::ranges::any_of(items, is_real)) return node.reals(position);
  return node.integers(position);
}

/// Tensors and Nones become the inputs, and the other arguments become attributes.
SourceNode for_user(const std::string& op, const Node& node) {
  SourceNode source{.op = op, .inputs = {}, .attributes = {}, .output_count = node.results.size()};
  for (int i = 0; i < std::ssize(node.arguments); ++i) {
    const Argument& argument = node.arguments[i];
    const std::vector<Argument>& items = argument.items;
    if (is_tensor_or_none(argument)) {
      source.inputs.push_back(argument.value);
    } else if (!items.empty() && std::ranges::all_of(items, is_tensor_or_none)) {
      for (const Argument& item : items) source.inputs.push_back(item.value);
    } else if (argument.kind == Kind::list) {
      source.attributes[argument.key] = list_attribute(node, i);
    } else if (argument.kind == Kind::text) {
      source.attributes[argument.key] = argument.text;
    } else if (argument.kind == Kind::number || argument.kind == Kind::symbol) {
      using Attribute = SourceNode::Attribute;
      source.attributes[argument.key] =
          is_floating(node.number(i).dtype()) ? Attribute(node.real(i)) : node.integer(i);
    }
  }
  return source;
}

}  // namespace

Meaning custom_meaning(const std::string& op) {
  const std::shared_ptr<const CustomRule> rule = find_custom_rule(Source::torch, op);
  if (!rule) return nullptr;
  return [op, rule](const Node& node) {
    SourceNode source = for_user(op, node);
    // evaluate() defers the node, since it knows the dtypes and the ranks of the results.
    if (rule->options.needs_shapes && !can_run_now(source.inputs)) throw StillOpen();
    return (*rule)(std::move(source));
  };
}

}  // namespace plait::torch
