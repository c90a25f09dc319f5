#include "formats/onnx/store.hpp"

#include <cmath>
#include <set>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "formats/onnx/ports.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/random.hpp"

namespace plait::onnx {
namespace {

/// The first node that computes with a weight.
struct Layer {
  Layer(const proto::Graph& graph, std::string_view weight) {
    static const std::set<std::string_view> passive{"Cast",    "Expand",    "Identity", "Reshape",
                                                    "Squeeze", "Transpose", "Unsqueeze"};
    for (const proto::Node& node : graph.nodes()) {
      const auto found = std::ranges::find(node.inputs(), weight);
      if (found == node.inputs().end() || node.op() == "Shape" || node.outputs().empty()) continue;
      const auto turns = [](const proto::Attribute& each) {
        return each.name() == "transB" && each.integer() != 0;
      };
      is_transposed ^= node.op() == "Transpose" || std::ranges::any_of(node.attributes(), turns);
      op = node.op();
      input = found - node.inputs().begin();
      if (!passive.contains(op)) return;
      weight = node.outputs(0);
    }
  }

  /// How many inputs each output sums over.
  [[nodiscard]] std::int64_t fan_in(const Shape& shape) const {
    if ((op == "MatMul" || op == "Gemm") && !is_transposed) return shape[shape.size() - 2];
    return op == "RNN" || op == "GRU" || op == "LSTM"
               ? shape.back()
               : element_count({shape.begin() + 1, shape.end()});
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

void Store::add(const std::string& name, proto::Tensor& message) {
  entries_.emplace(name, std::make_shared<Entry>(Entry{.name = name, .message = &message}));
}

void Store::add(const proto::Value& input) {
  entries_.emplace(input.name(),
                   std::make_shared<Entry>(Entry{.name = input.name(), .declaration = &input}));
}

Tensor Store::use(const proto::Node& node, int input, const Roles& roles) {
  const std::string& name = node.inputs(input);
  return in_role(name, roles.of(node, input, value_of(*entries_.at(name))));
}

Tensor Store::use(const std::string& name) {
  value_of(*entries_.at(name));
  return in_role(name, Role::constant);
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
  const std::optional<Role> marked =
      entry.message != nullptr ? marked_role(*entry.message) : std::nullopt;
  if (role == Role::constant && entry.message == nullptr) {
    role = is_floating(entry.value.dtype()) ? Role::parameter : Role::buffer;
  }
  role = marked.value_or(role);
  if (role == Role::constant) return entry.value;

  // Running statistics that happened to be equal at export must be able to diverge in training, so
  // each name gets its own buffer.
  const bool is_shared = role != Role::buffer || marked;
  Tensor& state = is_shared ? entry.variable : buffers_[name];
  if (state.defined()) return state;
  entry.value.node().data.storage->holds_weights = false;
  state = variable_over(entry.value);
  state.node().requires_grad = role == Role::parameter;
  (role == Role::buffer ? model_.buffers : model_.parameters)
      .emplace_back(is_shared ? entry.name : name, state);
  return state;
}

}  // namespace plait::onnx
