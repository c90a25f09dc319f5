// Arithmetic, comparisons, casts and activations.
#include <cmath>

#include "formats/onnx/rules/families.hpp"
#include "ops/elementwise/narrowing.hpp"
#include "plait/activations.hpp"

namespace plait::onnx {
namespace {

using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

template <Tensor (*op)(const Tensor&)>
Tensor unary(const Node& n) {
  return op(n.input(0));
}

template <Binary op>
Tensor binary(const Node& n) {
  return op(n.input(0), n.input(1));
}

template <Binary op>
Tensor variadic(const Node& n) {
  Tensor result = n.input(0);
  for (std::size_t i = 1; i < n.inputs.size(); ++i) result = op(result, n.input(i));
  return result;
}

Tensor mean_of_inputs(const Node& n) { return variadic<add>(n) / n.inputs.size(); }

Tensor quotient(const Node& n) {
  return is_floating(n.input(0).dtype()) ? binary<divide>(n) : binary<trunc_divide>(n);
}

/// The result has the dtype of the base, whatever the dtype of the exponent.
Tensor power(const Node& n) {
  const Tensor& base = n.input(0);
  const Tensor& exponent = n.input(1);
  const bool widen = is_integer(base.dtype()) && is_floating(exponent.dtype());
  return astype(pow(widen ? astype(base, DType::float64) : base, exponent), base.dtype());
}

Tensor clipped(const Node& n) {
  const auto bound = [&](std::string_view name, std::size_t i) -> std::optional<TensorLike> {
    if (n.has(name)) return n.real(name);
    if (n.has_input(i)) return reshape(n.input(i), Shape{});
    return std::nullopt;
  };
  return n.has("min") || n.has("max") || n.has_input(1) || n.has_input(2)
             ? clip(n.input(0), bound("min", 1), bound("max", 2))
             : n.input(0);
}

Tensor is_infinite(const Node& n) {
  const Tensor& x = n.input(0);
  Tensor result = isinf(x);
  if (!n.attr("detect_negative", true)) result = logical_and(result, x > 0);
  if (!n.attr("detect_positive", true)) result = logical_and(result, x < 0);
  return result;
}

/// x where it is positive, and alpha · (exp(x / width) - 1) elsewhere.
Tensor exponential_linear(const Tensor& x, double alpha, double width = 1) {
  // An overflow in the branch that is not taken would still put NaN into the gradient.
  const Tensor positive = x > 0;
  return where(positive, x, alpha * expm1(where(positive, 0, x) / width));
}

Tensor scaled_exponential_linear(const Node& n) {
  constexpr double default_alpha = 1.6732632423543772;
  constexpr double default_gamma = 1.0507009873554805;
  return n.attr("gamma", default_gamma) *
         exponential_linear(n.input(0), n.attr("alpha", default_alpha));
}

Tensor hard_sigmoid(const Node& n) {
  // Recognises PyTorch's slope of 1/6, even from exporters that print only six digits.
  constexpr double rounding = 1e-6;
  const double alpha = n.attr("alpha", 0.2);
  const double beta = n.attr("beta", 0.5);
  if (std::abs(alpha - (1.0 / 6)) < rounding && beta == 0.5) return hardsigmoid(n.input(0));
  return clip((n.input(0) * alpha) + beta, 0, 1);
}

Tensor shrink(const Node& n) {
  const Tensor x = as_wide_real(n.input(0));
  const double bound = n.attr("lambd", 0.5);
  const double bias = n.attr("bias", 0.0);
  return astype(where(x < -bound, x + bias, where(x > bound, x - bias, 0)), n.input(0).dtype());
}

Tensor swish(const Node& n) {
  const double alpha = n.attr("alpha", 1.0);
  return alpha == 1 ? silu(n.input(0)) : n.input(0) * sigmoid(n.input(0) * alpha);
}

Tensor gelu_rule(const Node& n) {
  const bool exact = n.attr("approximate", "none") == "none";
  return gelu(n.input(0), exact ? GeluApproximation::none : GeluApproximation::tanh);
}

Tensor cast_input(const Node& n, DType dtype) {
  using enum NarrowOptions::Rounding;
  if (!is_narrow(dtype) || dtype == n.input(0).dtype()) return astype(n.input(0), dtype);
  const std::string_view mode = n.attr("round_mode", "up");
  NarrowOptions options{.saturate = n.attr("saturate", true)};
  if (mode != "nearest") options.rounding = mode == "up" ? up : down;
  return narrowed(n.input(0), dtype, options);
}

Tensor bit_shift(const Node& n) {
  return n.text("direction") == "LEFT" ? binary<bitwise_left_shift>(n)
                                       : binary<bitwise_right_shift>(n);
}

}  // namespace

Rules elementwise_rules() {
  return {
      {"Identity", [](const Node& n) { return n.input(0); }},
      {"Cast", "to saturate round_mode=up|down|nearest",
       [](const Node& n) { return cast_input(n, decode_dtype(n.integer("to"))); }},
      {"CastLike", "saturate round_mode=up|down|nearest",
       [](const Node& n) { return cast_input(n, n.input(1).dtype()); }},
      {"BitCast", "to",
       [](const Node& n) { return bitcast(n.input(0), decode_dtype(n.integer("to"))); }},

      {"Abs", unary<abs>},
      {"Ceil", unary<ceil>},
      {"Cos", unary<cos>},
      {"Erf", [](const Node& n) { return astype(erf(n.input(0)), n.input(0).dtype()); }},
      {"Exp", unary<exp>},
      {"Expm1", unary<expm1>},
      {"Floor", unary<floor>},
      {"Log", unary<log>},
      {"Log1p", unary<log1p>},
      {"Neg", unary<negative>},
      {"Reciprocal", unary<reciprocal>},
      {"Round", unary<round>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sqrt", unary<sqrt>},
      {"Tan", unary<tan>},
      {"Asin", unary<asin>},
      {"Acos", unary<acos>},
      {"Atan", unary<atan>},
      {"Sinh", unary<sinh>},
      {"Cosh", unary<cosh>},
      {"Asinh", unary<asinh>},
      {"Acosh", unary<acosh>},
      {"Atanh", unary<atanh>},
      {"Tanh", unary<tanh>},

      // Before opset 7 a node had to ask for broadcasting. Without an `axis`, it follows NumPy's
      // rules.
      {"Add", "broadcast", binary<add>},
      {"Sub", "broadcast", binary<subtract>},
      {"Mul", "broadcast", binary<multiply>},
      {"Div", "broadcast", quotient},
      {"Pow", "broadcast", power},
      {"Mod", "fmod",
       [](const Node& n) {
         return n.attr("fmod", false) ? binary<fmod>(n) : binary<remainder>(n);
       }},
      {"Max", variadic<maximum>},
      {"Min", variadic<minimum>},
      {"Sum",
       [](const Node& n) {
         return n.inputs.size() > 2 ? in_float32<variadic<add>>(n) : variadic<add>(n);
       }},
      {"Mean", in_float32<mean_of_inputs>},
      {"Clip", "min max", clipped},

      {"Equal", "broadcast", binary<equal>},
      {"Greater", "broadcast", binary<greater>},
      {"GreaterOrEqual", binary<greater_equal>},
      {"Less", "broadcast", binary<less>},
      {"LessOrEqual", binary<less_equal>},
      {"IsNaN", unary<isnan>},
      {"IsInf", "detect_negative detect_positive", is_infinite},
      {"Not", unary<logical_not>},
      {"And", "broadcast", binary<logical_and>},
      {"Or", "broadcast", binary<logical_or>},
      {"Xor", "broadcast", binary<logical_xor>},
      {"BitwiseAnd", binary<bitwise_and>},
      {"BitwiseOr", binary<bitwise_or>},
      {"BitwiseXor", binary<bitwise_xor>},
      {"BitwiseNot", unary<bitwise_invert>},
      {"BitShift", "direction=LEFT|RIGHT", bit_shift},
      {"Where", [](const Node& n) { return where(n.input(0), n.input(1), n.input(2)); }},

      {"Relu", unary<relu>},
      {"LeakyRelu", "alpha",
       [](const Node& n) { return leaky_relu(n.input(0), n.attr("alpha", 0.01F)); }},
      {"PRelu",
       [](const Node& n) { return where(n.input(0) > 0, n.input(0), n.input(0) * n.input(1)); }},
      {"ThresholdedRelu", "alpha",
       [](const Node& n) { return where(n.input(0) > n.attr("alpha", 1.0), n.input(0), 0); }},
      {"Shrink", "lambd bias", shrink},
      {"Elu", "alpha",
       [](const Node& n) { return exponential_linear(n.input(0), n.attr("alpha", 1.0)); }},
      {"Celu", "alpha",
       [](const Node& n) {
         return exponential_linear(n.input(0), n.attr("alpha", 1.0), n.attr("alpha", 1.0));
       }},
      {"Selu", "alpha gamma", scaled_exponential_linear},
      {"Gelu", "approximate=none|tanh", gelu_rule},
      {"Sigmoid", unary<sigmoid>},
      {"HardSigmoid", "alpha beta", hard_sigmoid},
      {"Swish", "alpha", swish},
      {"HardSwish", unary<hardswish>},
      {"Softplus", unary<softplus>},
      {"Softsign", unary<softsign>},
      {"Mish", unary<mish>},
  };
}

}  // namespace plait::onnx
