#include "formats/onnx/roles.hpp"

#include <ranges>
#include <set>

#include "formats/onnx/marks.hpp"
#include "formats/onnx/rule.hpp"

namespace plait::onnx {
namespace {

bool reads_as_setting(const proto::Node& node, int input) {
  const Rule* rule = find_rule(op_of(node));
  return rule != nullptr && rule->traits.is_setting(input);
}

}  // namespace

std::optional<Role> marked_role(const proto::Tensor& initializer) {
  const std::string_view mark = metadata_of(initializer, marks::role);
  if (mark == marks::buffer) return Role::buffer;
  // A quantiser may have replaced a marked weight by integer codes.
  if (mark.empty() || !is_floating(decode_dtype(initializer.dtype()))) return std::nullopt;
  return mark == marks::frozen ? Role::frozen_parameter : Role::parameter;
}

Roles::Roles(const Schedule& schedule, const std::vector<std::string>& outputs)
    : data_(outputs.begin(), outputs.end()) {
  for (const proto::Node* node : std::views::reverse(schedule.nodes)) {
    if (node->op() == "MatMul") products_.insert(node->outputs(0));
    if (node->op() == "DynamicQuantizeLinear" && node->outputs_size() > 1)
      scales_.insert(node->outputs(1));
    if (std::ranges::any_of(node->attributes(), &proto::Attribute::has_graph)) {
      for (const std::string_view name : names_read(*node)) data_.insert(name);
    }
    for (int i = 0; i < node->inputs_size(); ++i) {
      if (passes_data(*node, i) && !node->inputs(i).empty()) data_.insert(node->inputs(i));
    }
  }
}

Role Roles::of(const proto::Node& node, int input, const Tensor& value) const {
  constexpr int first_statistic = 3;

  if (!is_floating(value.dtype()) || value.ndim() == 0) return Role::constant;
  // A dynamically quantised matmul multiplies the scale of its input by the scale of its weights.
  const auto is_scale = [&](const std::string& name) { return scales_.contains(name); };
  if (node.op() == "Mul" && std::ranges::any_of(node.inputs(), is_scale)) return Role::constant;
  if (node.op() == "BatchNormalization" && input >= first_statistic) return Role::buffer;
  if (!passes_data(node, input)) return Role::constant;
  // A single number is a hyperparameter, such as an epsilon, unless it is a layer's weight input.
  return value.size() > 1 || is_layer(node) ? Role::parameter : Role::constant;
}

bool Roles::passes_data(const proto::Node& node, int input) const {
  const auto is_data = [&](const std::string& name) { return data_.contains(name); };
  return std::ranges::any_of(node.outputs(), is_data) && !reads_as_setting(node, input);
}

bool Roles::is_layer(const proto::Node& node) const {
  static const std::set<std::string_view> layers{"Conv", "ConvTranspose", "Gemm", "MatMul",
                                                 "PRelu"};
  const auto is_product = [&](const std::string& name) { return products_.contains(name); };
  return layers.contains(node.op()) || node.op().ends_with("Normalization") ||
         (node.op() == "Add" && std::ranges::any_of(node.inputs(), is_product));
}

}  // namespace plait::onnx
