#include "formats/onnx/store.hpp"

#include <cmath>

#include "core/graph.hpp"
#include "core/variable.hpp"
#include "formats/onnx/ports.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/random.hpp"

namespace plait::onnx {
namespace {

/// How many inputs each output of a layer with these weights sums over.
std::int64_t fan_in(const Shape& shape, const proto::Node& layer) {
  const auto transposes = [](const proto::Attribute& each) {
    return each.name() == "transB" && each.integer() != 0;
  };
  const bool by_rows =
      layer.op() == "MatMul" ||
      (layer.op() == "Gemm" && std::ranges::none_of(layer.attributes(), transposes));
  if (by_rows) return shape[shape.size() - 2];
  const bool recurrent = layer.op() == "RNN" || layer.op() == "GRU" || layer.op() == "LSTM";
  return recurrent ? shape.back() : element_count({shape.begin() + 1, shape.end()});
}

/// What a new layer would hold as that input of `layer`: random weights, biases of zero, and norms
/// that change nothing.
Tensor initial_value(const Shape& shape, DType dtype, const proto::Node& layer, int input) {
  constexpr int running_variance = 4;
  constexpr double prelu_slope = 0.25;
  const UntracedScope at_once;
  const std::string& op = layer.op();
  const TensorOptions options{.dtype = dtype};
  if (!is_floating(dtype) || element_count(shape) == 0) return zeros(shape, options);
  if (op == "PRelu") return full(shape, prelu_slope, options);
  if (op == "Mul" || op == "Div") return ones(shape, options);
  if (op.ends_with("Normalization"))
    return full(shape, input == 1 || input == running_variance, options);
  if (op == "Add" || shape.size() < 2) return zeros(shape, options);
  if (op == "Gather") return randn(shape, options);
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in(shape, layer)));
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
  return in_role(name, roles.of(node, input, value_of(*entries_.at(name), node, input)));
}

Tensor Store::use(const std::string& name) {
  value_of(*entries_.at(name), {}, 0);
  return in_role(name, Role::constant);
}

const Tensor& Store::value_of(Entry& entry, const proto::Node& reader, int input) {
  if (entry.value.defined()) return entry.value;
  if (entry.message != nullptr) return entry.value = reader_.take(*entry.message);
  const TensorSpec spec = input_spec(*entry.declaration, {});
  if (spec.is_sequence || !spec.shape || element_count(*spec.shape) == unknown_dim) {
    fail("input \"{}\" cannot become a parameter, because its shape is open", entry.name);
  }
  return entry.value = initial_value(*spec.shape, spec.dtype, reader, input).contiguous();
}

Tensor Store::in_role(const std::string& name, Role role) {
  Entry& entry = *entries_.at(name);
  if (role == Role::constant && entry.message == nullptr) {
    role = is_floating(entry.value.dtype()) ? Role::parameter : Role::buffer;
  }
  if (role == Role::constant) return entry.value;

  // Statistics that happened to be equal when they were exported must be free to part ways, so
  // each name has a buffer of its own.
  const bool trained = role == Role::parameter;
  Tensor& state = trained ? entry.parameter : buffers_[name];
  if (state.defined()) return state;
  state = variable_over(entry.value);
  state.node().requires_grad = trained;
  (trained ? model_.parameters : model_.buffers).emplace_back(trained ? entry.name : name, state);
  return state;
}

}  // namespace plait::onnx
