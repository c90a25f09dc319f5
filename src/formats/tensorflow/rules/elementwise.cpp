// Element-wise ops, and their gradients.
#include <numeric>

#include "formats/tensorflow/rule.hpp"
#include "plait/activations.hpp"

namespace plait::tensorflow {
namespace {

template <Tensor (*function)(const Tensor&)>
Outputs unary(N n) {
  return function(n[0]);
}

template <Tensor (*function)(const TensorLike&, const TensorLike&)>
Outputs binary(N n) {
  return function(n[0], n[1]);
}

Outputs total(N n) {
  const Tensors others = n.between(1, 0);
  return std::accumulate(others.begin(), others.end(), n[0], list_sum);
}

/// A vector of conditions chooses whole rows.
Outputs selected(N n) {
  const bool picks_rows = n[0].ndim() == 1 && n[1].ndim() > 1;
  return where(picks_rows ? expand_dims(n[0], axes_between(1, n[1].ndim())) : n[0], n[1], n[2]);
}

/// `combine(x, y)`, or zero where `guard` is zero. No NaN gets into the gradient there either.
Tensor unless_zero(const Tensor& guard, const Tensor& y,
                   Tensor (*combine)(const TensorLike&, const TensorLike&), const Tensor& x) {
  return where(guard == 0, 0, combine(x, where(guard == 0, 1, y)));
}

constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_alpha = 1.6732632423543772;

}  // namespace

Rules elementwise_rules() {
  return {
      {"Abs", unary<abs>},
      {"Neg", unary<negative>},
      {"Sign", unary<sign>},
      {"Square", unary<square>},
      {"Reciprocal Inv", unary<reciprocal>},
      {"Sqrt", unary<sqrt>},
      {"Rsqrt", unary<rsqrt>},
      {"Exp", unary<exp>},
      {"Expm1", unary<expm1>},
      {"Log", unary<log>},
      {"Log1p", unary<log1p>},
      {"Sin", unary<sin>},
      {"Cos", unary<cos>},
      {"Tan", unary<tan>},
      {"Asin", unary<asin>},
      {"Acos", unary<acos>},
      {"Atan", unary<atan>},
      {"Sinh", unary<sinh>},
      {"Cosh", unary<cosh>},
      {"Tanh", unary<tanh>},
      {"Asinh", unary<asinh>},
      {"Acosh", unary<acosh>},
      {"Atanh", unary<atanh>},
      {"Erf", unary<erf>},
      {"Erfc", [](N n) -> Outputs { return 1 - erf(n[0]); }},
      {"Erfinv", unary<erfinv>},
      {"Floor", unary<floor>},
      {"Ceil", unary<ceil>},
      {"Round Rint", unary<round>},
      {"IsNan", unary<isnan>},
      {"IsInf", unary<isinf>},
      {"IsFinite", unary<isfinite>},
      {"LogicalNot", unary<logical_not>},
      {"Invert", unary<bitwise_invert>},
      {"Cast", [](N n) -> Outputs { return astype(n[0], n.dtype("DstT")); }},
      {"Bitcast", [](N n) -> Outputs { return bitcast(n[0], n.dtype("type")); }},

      {"Sigmoid", unary<sigmoid>},
      {"Relu", unary<relu>},
      {"Relu6", unary<relu6>},
      {"LeakyRelu", [](N n) -> Outputs { return leaky_relu(n[0], n.real("alpha", 0.2)); }},
      {"Elu", [](N n) -> Outputs { return elu(n[0]); }},
      {"Selu", unary<selu>},
      {"Softplus", unary<softplus>},
      {"Softsign", unary<softsign>},

      {"Add AddV2", binary<add>},
      {"AddN AccumulateNV2", total, has_no_lists},
      {"Sub", binary<subtract>},
      {"Mul", binary<multiply>},
      {"RealDiv Div",
       [](N n) -> Outputs {
         return is_floating(n[0].dtype()) ? n[0] / n[1] : trunc_divide(n[0], n[1]);
       }},
      {"TruncateDiv", binary<trunc_divide>},
      {"FloorDiv", binary<floor_divide>},
      {"FloorMod", binary<remainder>},
      {"Mod TruncateMod", binary<fmod>},
      {"Pow", binary<pow>},
      {"Atan2", binary<atan2>},
      {"Maximum", binary<maximum>},
      {"Minimum", binary<minimum>},
      {"SquaredDifference", [](N n) -> Outputs { return square(n[0] - n[1]); }},
      {"DivNoNan", [](N n) -> Outputs { return unless_zero(n[1], n[1], divide, n[0]); }},
      {"MulNoNan", [](N n) -> Outputs { return unless_zero(n[1], n[0], multiply, n[1]); }},
      {"Xdivy", [](N n) -> Outputs { return unless_zero(n[0], n[1], divide, n[0]); }},
      {"Xlogy", [](N n) -> Outputs { return n[0] * log(where(n[0] == 0, 1, n[1])); }},
      {"Xlog1py", [](N n) -> Outputs { return n[0] * log1p(where(n[0] == 0, 0, n[1])); }},
      {"ClipByValue", [](N n) -> Outputs { return clip(n[0], n[1], n[2]); }},

      {"Equal", binary<equal>},
      {"NotEqual", binary<not_equal>},
      {"Less", binary<less>},
      {"LessEqual", binary<less_equal>},
      {"Greater", binary<greater>},
      {"GreaterEqual", binary<greater_equal>},
      {"LogicalAnd", binary<logical_and>},
      {"LogicalOr", binary<logical_or>},
      {"BitwiseAnd", binary<bitwise_and>},
      {"BitwiseOr", binary<bitwise_or>},
      {"BitwiseXor", binary<bitwise_xor>},
      {"LeftShift", binary<bitwise_left_shift>},
      {"RightShift", binary<bitwise_right_shift>},
      {"Select", selected, Needs::ranks},
      {"SelectV2", [](N n) -> Outputs { return where(n[0], n[1], n[2]); }},

      // These take the result and its gradient.
      {"SigmoidGrad", [](N n) -> Outputs { return n[1] * n[0] * (1 - n[0]); }},
      {"TanhGrad", [](N n) -> Outputs { return n[1] * (1 - square(n[0])); }},
      {"SqrtGrad", [](N n) -> Outputs { return n[1] * 0.5 / n[0]; }},
      {"RsqrtGrad", [](N n) -> Outputs { return n[1] * -0.5 * n[0] * square(n[0]); }},
      {"ReciprocalGrad InvGrad", [](N n) -> Outputs { return -n[1] * square(n[0]); }},
      // These take the gradient, and then the input or the result.
      {"ReluGrad", [](N n) -> Outputs { return where(n[1] > 0, n[0], 0); }},
      {"Relu6Grad", [](N n) -> Outputs { return where(logical_and(n[1] > 0, n[1] < 6), n[0], 0); }},
      {"LeakyReluGrad",
       [](N n) -> Outputs { return where(n[1] > 0, n[0], n[0] * n.real("alpha", 0.2)); }},
      {"EluGrad", [](N n) -> Outputs { return where(n[1] < 0, n[0] * (n[1] + 1), n[0]); }},
      {"SeluGrad",
       [](N n) -> Outputs {
         return n[0] * where(n[1] < 0, n[1] + (selu_scale * selu_alpha), selu_scale);
       }},
      {"SoftplusGrad", [](N n) -> Outputs { return n[0] * sigmoid(n[1]); }},
      {"SoftsignGrad", [](N n) -> Outputs { return n[0] / square(abs(n[1]) + 1); }},
  };
}

}  // namespace plait::tensorflow
