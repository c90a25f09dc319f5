#include "formats/onnx/export/graph_builder.hpp"

#include <ranges>

#include "core/graph/node.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait::onnx {
namespace {

/// Marks the inputs of the needed nodes as needed, and drops the other nodes.
void keep_needed(std::vector<OnnxNode>& nodes, std::vector<bool>& needed) {
  const auto is_idle = [&](const OnnxNode& node) {
    return std::ranges::none_of(node.outputs,
                                [&](OnnxValue value) -> bool { return needed[value.id]; });
  };
  for (const OnnxNode& node : std::views::reverse(nodes)) {
    if (is_idle(node)) continue;
    for (const OnnxValue input : node.inputs) needed[input.id] = true;
    for (const Field& field : node.fields) {
      const auto* branch = std::get_if<std::shared_ptr<Branch>>(&field.value);
      if (branch == nullptr) continue;
      for (const OnnxValue result : (*branch)->results) needed[result.id] = true;
      keep_needed((*branch)->nodes, needed);
    }
  }
  std::erase_if(nodes, is_idle);
}

/// Those of subgraphs too.
void for_each_node(std::vector<OnnxNode>& nodes, const std::function<void(OnnxNode&)>& visit) {
  for (OnnxNode& node : nodes) {
    visit(node);
    for (const Field& field : node.fields) {
      if (const auto* branch = std::get_if<std::shared_ptr<Branch>>(&field.value))
        for_each_node((*branch)->nodes, visit);
    }
  }
}

}  // namespace

OnnxValues GraphBuilder::add(std::string_view op, OnnxValues operands, Fields fields,
                             std::size_t results) {
  while (!operands.empty() && !operands.back()) operands.pop_back();
  OnnxValues made(results);
  for (OnnxValue& result : made) result = new_value();
  nodes.push_back(
      {std::string(op), std::move(operands), made, std::move(fields), OriginScope::current()});
  return made;
}

// It is a Constant node, since a tool that trains the file would treat an initialiser as a
// parameter.
OnnxValue GraphBuilder::constant(const Tensor& elements) {
  return add("Constant", {}, {{"value", elements}});
}

OnnxValue GraphBuilder::list(const Integers& numbers) {
  return constant(tensor(numbers, {std::ssize(numbers)}));
}

OnnxValue GraphBuilder::cast(OnnxValue x, DType dtype) {
  return add("Cast", {x}, {{"to", encode_dtype(dtype)}});
}

void GraphBuilder::store_transposes() {
  const auto swaps_axes = [](const OnnxNode& node) {
    return node.op == "Transpose" &&
           (node.fields.empty() || std::get<Integers>(node.fields[0].value) == Integers{1, 0});
  };
  std::vector<bool> is_read_as_it_is(last_id_ + 1);
  std::vector<bool> is_read_transposed(last_id_ + 1);
  for (const Port& output : outputs) is_read_as_it_is[output.value.id] = true;
  for_each_node(nodes, [&](const OnnxNode& node) {
    for (const OnnxValue input : node.inputs)
      (swaps_axes(node) ? is_read_transposed : is_read_as_it_is)[input.id] = true;
  });
  std::vector<bool> is_turned(last_id_ + 1);
  for (Initializer& each : initializers) {
    if (each.elements.ndim() != 2 || !is_read_transposed[each.value.id] ||
        is_read_as_it_is[each.value.id])
      continue;
    each.elements = matrix_transpose(each.elements);
    is_turned[each.value.id] = each.is_transposed = true;
  }
  std::vector<OnnxValue> sources(last_id_ + 1);
  for_each_node(nodes, [&](OnnxNode& node) {
    if (swaps_axes(node) && is_turned[node.inputs[0].id]) {
      node = {"Identity", node.inputs, node.outputs, {}, node.origin};
      sources[node.outputs[0].id] = node.inputs[0];
    }
    for (OnnxValue& input : node.inputs) input = sources[input.id] ? sources[input.id] : input;
  });
  prune();
}

void GraphBuilder::prune() {
  std::vector<bool> needed(last_id_ + 1);
  for (const Port& output : outputs) needed[output.value.id] = true;
  keep_needed(nodes, needed);
  std::erase_if(initializers, [&](const Initializer& each) { return !needed[each.value.id]; });
}

}  // namespace plait::onnx
