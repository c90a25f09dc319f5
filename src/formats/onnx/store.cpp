#include "formats/onnx/store.hpp"

#include <cmath>
#include <optional>
#include <ranges>

#include "core/graph/dag.hpp"
#include "core/support/names.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "formats/onnx/marks.hpp"
#include "formats/onnx/rule.hpp"
#include "formats/onnx/types.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/random.hpp"

namespace plait::onnx {
namespace {

/// The role that plait has saved with an initialiser.
std::optional<Role> marked_role(const proto::Tensor& initializer) {
  const std::string_view mark = metadata_of(initializer, marks::role);
  if (mark == marks::buffer) return Role::buffer;
  if (mark == marks::stored) return Role::stored;
  // A quantiser may have replaced a marked weight by integer codes.
  if (mark.empty() || !is_floating(decode_dtype(initializer.dtype()))) return std::nullopt;
  return mark == marks::frozen ? Role::frozen_parameter : Role::parameter;
}

bool holds_codes(const Tensor& x) {
  return bit_width(x.dtype()) == 8 && x.dtype() != DType::bool_ && x.size() > most_setting_elements;
}

Tensor transposed_copy(const Tensor& matrix) {
  const UntracedScope at_once;
  return matrix_transpose(matrix).contiguous();
}

/// The first node that computes with a weight.
struct Layer {
  Layer(const proto::Graph& graph, std::string_view weight) {
    for (const proto::Node& node : graph.nodes()) {
      const auto found = std::ranges::find(node.inputs(), weight);
      if (found == node.inputs().end() || node.op() == "Shape" || node.outputs().empty()) continue;
      const auto transposes = [](const proto::Attribute& each) {
        return each.name() == "transB" && each.integer() != 0;
      };
      is_transposed ^=
          node.op() == "Transpose" || std::ranges::any_of(node.attributes(), transposes);
      op = node.op();
      input = found - node.inputs().begin();
      if (!is_among(op,
                    {"Cast", "Expand", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}))
        return;
      weight = node.outputs(0);
    }
  }

  /// How many inputs each output sums over.
  [[nodiscard]] std::int64_t fan_in(const Shape& shape) const {
    if ((op == "MatMul" || op == "Gemm") && !is_transposed) return shape[shape.size() - 2];
    if (is_among(op, {"RNN", "GRU", "LSTM"})) return shape.back();
    return element_count({shape.begin() + 1, shape.end()});
  }

  std::string_view op;
  std::int64_t input = 0;
  bool is_transposed = false;
};

/// The initial value for a new layer: random weights, zero biases, and identity scales for norms.
Tensor initial_value(const Shape& shape, DType dtype, const Layer& layer) {
  constexpr int running_variance = 4;
  constexpr double prelu_slope = 0.25;
  const UntracedScope at_once;
  const std::string_view op = layer.op;
  const TensorOptions options{.dtype = dtype};
  if (!is_floating(dtype) || element_count(shape) == 0) return zeros(shape, options);
  if (op == "PRelu") return full(shape, prelu_slope, options);
  if (op == "Mul" || op == "Div") return ones(shape, options);
  if (op.ends_with("Normalization"))
    return full(shape, layer.input == 1 || layer.input == running_variance, options);
  if (op == "Add" || shape.size() < 2) return zeros(shape, options);
  if (op == "Gather") return randn(shape, options);
  const double bound = 1 / std::sqrt(static_cast<double>(layer.fan_in(shape)));
  return uniform(shape, -bound, bound, options);
}

}  // namespace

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

  // A dynamically quantised matmul multiplies the scale of its input by the scale of its weights.
  const auto is_scale = [&](const std::string& name) { return scales_.contains(name); };
  if (node.op() == "Mul" && std::ranges::any_of(node.inputs(), is_scale)) return Role::stored;
  if (!is_floating(value.dtype()) || value.ndim() == 0) return Role::constant;
  if (node.op() == "BatchNormalization" && input >= first_statistic) return Role::buffer;
  if (!passes_data(node, input)) return Role::constant;
  // A single number is a hyperparameter, such as an epsilon, unless it is a layer's weight input.
  return value.size() > 1 || is_layer(node) ? Role::parameter : Role::constant;
}

bool Roles::passes_data(const proto::Node& node, int input) const {
  const auto is_data = [&](const std::string& name) { return data_.contains(name); };
  if (std::ranges::none_of(node.outputs(), is_data)) return false;
  const Rule* rule = find_rule(op_of(node));
  return rule == nullptr || !rule->traits.is_setting(input);
}

bool Roles::is_layer(const proto::Node& node) const {
  const auto is_product = [&](const std::string& name) { return products_.contains(name); };
  return is_among(node.op(), {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"}) ||
         node.op().ends_with("Normalization") ||
         (node.op() == "Add" && std::ranges::any_of(node.inputs(), is_product));
}

void Store::add(const std::string& name, proto::Tensor& message) {
  entries_.emplace(name, std::make_shared<Entry>(Entry{.name = name, .message = &message}));
}

void Store::add(const proto::Value& input) {
  entries_.emplace(input.name(),
                   std::make_shared<Entry>(Entry{.name = input.name(), .declaration = &input}));
}

Tensor Store::use(const proto::Node& node, int input, const Roles& roles) {
  const std::string& name = node.inputs(input);
  const Tensor& value = value_of(*entries_.at(name));
  const Role role = roles.of(node, input, value);
  return in_role(name, role == Role::constant && stays_stored(node, value) ? Role::stored : role);
}

bool Store::stays_stored(const proto::Node& node, const Tensor& value) {
  // Passes must know the scales of static activations as numbers, and these ops have those too.
  if (is_among(node.op(), {"QLinearConv", "QLinearMatMul", "QGemm", "Gather", "Transpose"}))
    return holds_codes(value);
  const auto names_codes = [this](const std::string& name) {
    return contains(name) && holds_codes(value_of(*entries_.at(name)));
  };
  return is_among(node.op(),
                  {"DequantizeLinear", "MatMulInteger", "ConvInteger", "MatMulNBits",
                   "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "GatherBlockQuantized"}) &&
         std::ranges::any_of(node.inputs(), names_codes);
}

const Tensor& Store::value_of(Entry& entry) {
  if (entry.value.defined()) return entry.value;
  if (entry.message != nullptr) return entry.value = reader_.take(*entry.message);
  const TensorSpec spec = input_spec(*entry.declaration);
  if (spec.is_sequence || !spec.shape || element_count(*spec.shape) == unknown_dim) {
    fail("input \"{}\" cannot become a parameter, because its shape is open", entry.name);
  }
  return entry.value =
             initial_value(*spec.shape, spec.dtype, Layer(graph_, entry.name)).contiguous();
}

Tensor Store::in_role(const std::string& name, Role role) {
  Entry& entry = *entries_.at(name);
  const Tensor& value = value_of(entry);
  const std::optional<Role> marked =
      entry.message != nullptr ? marked_role(*entry.message) : std::nullopt;
  if ((role == Role::constant || role == Role::stored) && entry.message == nullptr) {
    role = is_floating(value.dtype()) ? Role::parameter : Role::buffer;
  }
  role = marked.value_or(role);
  if (role == Role::constant) return value;
  if (role == Role::stored)
    return entry.stored.defined() ? entry.stored : entry.stored = stored_variable(value);

  // Running statistics that happened to be equal at export must be able to diverge in training, so
  // each name gets its own buffer.
  const bool is_shared = role != Role::buffer || marked;
  Tensor& state = is_shared ? entry.variable : buffers_[name];
  const bool is_transposed =
      marked && value.ndim() == 2 && !metadata_of(*entry.message, marks::transposed).empty();
  const auto as_in_the_file = [&] { return is_transposed ? matrix_transpose(state) : state; };
  if (state.defined()) return as_in_the_file();
  value.node().data.storage->holds_weights = false;
  state = variable_over(is_transposed ? transposed_copy(value) : value);
  state.node().requires_grad = role == Role::parameter;
  (role == Role::buffer ? model_.buffers : model_.parameters)
      .emplace_back(is_shared ? entry.name : name, state);
  return as_in_the_file();
}

}  // namespace plait::onnx
