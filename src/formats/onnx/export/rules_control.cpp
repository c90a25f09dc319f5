// Branches, loops, and the results of ops that have several.
#include "formats/onnx/export/rules.hpp"

namespace plait::onnx {
namespace {

using Body = std::shared_ptr<const Dag>;

OnnxValue branched(const Site& n) {
  const OnnxValues operands = n.operands();
  const Body yes = n.attr<Body>("then_branch");
  const Body no = n.attr<Body>("else_branch");
  const std::span captures = operands;
  const Fields branches{
      {"then_branch", n.translator.write_branch(*yes, captures.first(yes->inputs.size()))},
      {"else_branch",
       n.translator.write_branch(*no, captures.subspan(yes->inputs.size(), no->inputs.size()))}};
  return n.translator.bundle(n.builder.add("If", {operands.back()}, branches, yes->outputs.size()));
}

OnnxValue looped(const Site& n) {
  OnnxValues operands = n.operands();
  const Body body = n.attr<Body>("body");
  const std::size_t own = 2 + n.attr<std::size_t>("carried");
  const auto branch = n.translator.write_branch(*body, std::span(operands).subspan(own));
  operands.resize(own);
  return n.translator.bundle(
      n.builder.add("Loop", operands, {{"body", branch}}, body->outputs.size() - 1));
}

}  // namespace

ExportRules control_export_rules() {
  return {
      {"if", branched},
      {"loop", looped},
      {"item", [](const Site& n) { return n.translator.item(n[0], n.attr<std::size_t>("index")); }},
  };
}

}  // namespace plait::onnx
