#include "ops/elementwise/scalar_row.hpp"

#include <array>

#include "core/tensor/narrow.hpp"

namespace plait {

Shape broadcast_inputs(const Call& call) {
  Shape shape = call.shape(0);
  for (std::size_t i = 1; i < call.inputs().size(); ++i) {
    if (call.shape(i) != shape) shape = broadcast_shapes(shape, call.shape(i));
  }
  return shape;
}

DType scalar_dtype(const Call& call) {
  const DType first = call.input(0).dtype();
  return is_half(first) ? first : call.inputs().back().dtype();
}

Tensors scalar_gradient(const Call& call, const Tensor& dy) {
  const Derivative derivative = call.output().node().op->scalar.derivative;
  Tensors gradients(call.inputs().size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (derivative != nullptr && call.needs(i)) gradients[i] = derivative(call, dy, i);
  }
  return gradients;
}

void scalar_reference(const Call& call, const Tensor& result) {
  const ScalarRule& rule = call.output().node().op->scalar;
  const auto run = [&]<class T>(T (*function)(T, T, T)) {
    std::array<std::vector<T>, 3> operands;
    for (std::size_t i = 0; i < call.inputs().size(); ++i) {
      operands[i] = elements_of<T>(call.input(i), result.shape());
    }
    auto& [a, b, c] = operands;
    for (std::size_t i = 0; i < a.size(); ++i) {
      a[i] = function(a[i], b.empty() ? T{} : b[i], c.empty() ? T{} : c[i]);
    }
    fill_with(result, a);
  };
  with_function(rule, call.inputs().back().dtype(), run);
}

DType common_dtype(const TensorLike& a, const TensorLike& b) {
  const auto dtype_of_operand = [](const TensorLike& x) {
    const auto& number = x.number();
    return number ? number->dtype() : x.tensor().dtype();
  };
  const auto kind = [](DType dtype) { return is_floating(dtype) ? 2 : int{is_integer(dtype)}; };
  const DType first = dtype_of_operand(a);
  const DType second = dtype_of_operand(b);
  if (a.number().has_value() == b.number().has_value()) return result_type(first, second);
  const auto [weak, strong] = a.number() ? std::pair(first, second) : std::pair(second, first);
  require_numbers(strong);
  return kind(weak) > kind(strong) ? weak : strong;
}

Tensor as_tensor(const TensorLike& operand, DType dtype) {
  if (const auto& number = operand.number()) return scalar_tensor(*number, dtype);
  return astype(operand.tensor(), dtype);
}

Tensor apply_binary(const Op& op, const TensorLike& a, const TensorLike& b) {
  const DType dtype = common_dtype(a, b);
  return apply(op, {as_tensor(a, dtype), as_tensor(b, dtype)});
}

}  // namespace plait
