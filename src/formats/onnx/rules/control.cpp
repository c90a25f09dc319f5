// If, for a condition that follows from shapes and constants. Exporters write it wherever Python
// code would branch on a size, even for a plain `x.squeeze(1)`.
#include "core/graph.hpp"
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

using Body = std::shared_ptr<const Graph>;

Tensor take_branch(const Call& call) {
  const Tensors& inputs = call.inputs();
  const std::string_view taken = inputs.back().item<bool>() ? "then_branch" : "else_branch";
  auto operands = inputs.begin();
  for (const Attribute& attribute : call.output().node().attributes) {
    const Body* body = std::get_if<Body>(&attribute.value);
    if (body == nullptr) continue;
    if (attribute.name == taken) break;
    operands += std::ssize((*body)->inputs);
  }
  const Body body = call.attr<Body>(taken);
  const Graph branch{.inputs = body->inputs,
                     .outputs = {body->outputs[call.attr<std::size_t>("output")]}};
  return replay(branch, {operands, operands + std::ssize(branch.inputs)}).front();
}

/// (the operands of each branch in turn, condition; the attributes of the node, dtype)
const Op if_op{.name = "if", .dtype = dtype_attribute, .expand = take_branch, .value_inputs = 1};

Tensor conditional(const Node& n) {
  const Graph& yes = n.graph("then_branch");
  const Graph& no = n.graph("else_branch");
  const std::int64_t i = n.output();
  if (std::min(yes.outputs.size(), no.outputs.size()) <= i ||
      yes.outputs[i].dtype() != no.outputs[i].dtype()) {
    fail("the branches do not agree on output {}", i);
  }
  if (n.inputs.size() != 1 + yes.inputs.size() + no.inputs.size()) fail("it must have one input");
  Tensors inputs(n.inputs.begin() + 1, n.inputs.end());
  inputs.push_back(n.input(0));
  Attributes attributes = n.attributes;
  attributes.emplace_back("dtype", yes.outputs[i].dtype());
  return plait::apply(if_op, std::move(inputs), std::move(attributes));
}

}  // namespace

Rules control_rules() {
  return {{"If", {.attributes = "then_branch else_branch", .outputs = any_number}, conditional}};
}

}  // namespace plait::onnx
