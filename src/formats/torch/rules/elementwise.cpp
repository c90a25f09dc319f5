// Arithmetic, comparisons and the functions of real numbers, with PyTorch's promotion of types.
#include <cmath>
#include <numbers>

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

/// Orders the kinds of dtype: bools, then integers, then floats.
int kind_of(DType dtype) { return is_floating(dtype) ? 2 : int{is_integer(dtype)}; }

/// PyTorch's promoted dtype for these arguments. Tensors of rank 0 outrank numbers, and other
/// tensors outrank both, unless the outranked argument is of a higher kind (bool < integer <
/// float).
DType promoted(const Node& n, std::initializer_list<Node::Key> keys) {
  // The promoted dtypes of the numbers, of the tensors of rank 0, and of the other tensors.
  std::array<std::optional<DType>, 3> tiers;
  for (const Node::Key key : keys) {
    const Tensor x = n[key];
    const bool is_number = n.argument(key).kind != Argument::Kind::tensor;
    const DType dtype = is_number && is_floating(x.dtype()) ? DType::float32 : x.dtype();
    std::optional<DType>& tier = tiers.at(is_number ? 0 : 1 + int{x.ndim() > 0});
    tier = result_type(tier.value_or(dtype), dtype);
  }
  DType dtype = DType::bool_;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && kind_of(*tier) >= kind_of(dtype)) dtype = *tier;
  }
  return dtype;
}

/// The argument cast to `dtype`. A number stays a number, and so keeps its precision next to a
/// half-precision tensor.
TensorLike operand(const Node& n, Node::Key key, DType dtype) {
  if (n.argument(key).is_computed()) return astype(n[key], dtype);
  return is_floating(dtype) ? Scalar(n.real(key)) : n.number(key);
}

template <Binary function>
Tensor binary(const Node& n) {
  const DType dtype = promoted(n, {0, 1});
  return function(operand(n, 0, dtype), operand(n, 1, dtype));
}

/// function(argument `first`, alpha · argument `second`)
template <Binary function, int first, int second>
Tensor with_alpha(const Node& n) {
  const DType dtype = promoted(n, {0, 1});
  const TensorLike term = operand(n, second, dtype);
  if (!n.has("alpha")) return function(operand(n, first, dtype), term);
  const Tensor wide = term.number() ? n[second] : term.tensor();
  return function(operand(n, first, dtype), astype(scaled(wide, n, "alpha"), dtype));
}

Tensor quotient(const Node& n) {
  const std::string_view mode = n.text("rounding_mode");
  if (mode == "floor") return binary<floor_divide>(n);
  if (mode == "trunc") return binary<trunc_divide>(n);
  return divide(operand(n, 0, n.dtype()), operand(n, 1, n.dtype()));
}

template <Binary function>
Tensor logical(const Node& n) {
  return function(astype(n[0], DType::bool_), astype(n[1], DType::bool_));
}

Tensor clamped(const Node& n) {
  const auto bound = [&](const char* key) {
    return n.has(key) ? std::optional(operand(n, key, n.dtype())) : std::nullopt;
  };
  return clip(n.cast(0), bound("min"), bound("max"));
}

/// maximum() or minimum(), ignoring NaN operands.
template <Binary function>
Tensor ignoring_nan(const Node& n) {
  const Tensor a = n.cast(0);
  const Tensor b = n.cast(1);
  return where(isnan(a), b, where(isnan(b), a, function(a, b)));
}

Tensor rounded(const Node& n) {
  if (n.integer("decimals", 0) == 0) return round(n[0]);
  const double scale = std::pow(10.0, std::abs(n.real("decimals")));
  return n.real("decimals") > 0 ? round(n[0] * scale) / scale : round(n[0] / scale) * scale;
}

Tensor made_finite(const Node& n) {
  Tensor x = n[0];
  if (!is_floating(x.dtype())) return x;
  const double largest = largest_finite(x.dtype());
  const Tensor bound =
      where(x > 0, scalar_tensor(n.real("posinf", largest), x.dtype()), n.real("neginf", -largest));
  return where(isnan(x), n.real("nan", 0), where(isinf(x), bound, x));
}

Tensor are_close(const Node& n) {
  const Tensor a = as_real(n[0]);
  const Tensor b = as_real(n[1]);
  const Tensor near = abs(a - b) <= n.real("atol", 1e-8) + n.real("rtol", 1e-5) * abs(b);
  const Tensor close = logical_or(a == b, logical_and(isfinite(a - b), near));
  return n.flag("equal_nan") ? logical_or(close, logical_and(isnan(a), isnan(b))) : close;
}

Tensor log_odds(const Node& n) {
  const Tensor x = n.has("eps") ? clip(n.cast(0), n.real("eps"), 1 - n.real("eps")) : n.cast(0);
  return log(x / (1 - x));
}

Tensor log_of_sum(const Node& n) {
  const Tensor a = n.cast(0);
  const Tensor b = n.cast(1);
  // The difference of equal infinities would be NaN.
  return where(a == b, (a + b) / 2 + std::numbers::ln2, maximum(a, b) + log1p(exp(-abs(a - b))));
}

Tensor sign_bit(const Tensor& x) {
  return is_floating(x.dtype()) ? logical_or(x < 0, reciprocal(x) < 0) : x < 0;
}

Tensor cardinal_sine(const Tensor& x) {
  const Tensor angle = where(x == 0, 1, as_real(x)) * std::numbers::pi;
  return where(x == 0, 1, sin(angle) / angle);
}

}  // namespace

Rules elementwise_rules() {
  return {
      {"add", with_alpha<add, 0, 1>},
      {"sub subtract", with_alpha<subtract, 0, 1>},
      {"rsub", with_alpha<subtract, 1, 0>},
      {"mul multiply", binary<multiply>},
      {"div divide true_divide", quotient},
      {"floor_divide", binary<floor_divide>},
      {"remainder", binary<remainder>},
      {"fmod", binary<fmod>},
      {"pow", binary<pow>},
      {"float_power", [](N n) { return pow(n.cast(0), n.cast(1)); }},
      {"atan2 arctan2", [](N n) { return atan2(n.cast(0), n.cast(1)); }},
      {"hypot", [](N n) { return sqrt(square(n.cast(0)) + square(n.cast(1))); }},
      {"logaddexp", log_of_sum},
      {"xlogy special_xlogy",
       [](N n) {
         return where(logical_and(n[0] == 0, ~isnan(n[1])), 0, n.cast(0) * log(n.cast(1)));
       }},
      {"copysign", [](N n) { return where(sign_bit(n[1]), -abs(n.cast(0)), abs(n.cast(0))); }},
      {"heaviside", [](N n) { return where(n[0] == 0, n[1], n[0] > 0); }},
      {"addcmul", [](N n) { return n.cast(0) + scaled(n.cast(1) * n.cast(2), n, "value"); }},
      {"addcdiv", [](N n) { return n.cast(0) + scaled(n.cast(1) / n.cast(2), n, "value"); }},
      {"lerp", [](N n) { return n.cast(0) + (n.cast(1) - n.cast(0)) * operand(n, 2, n.dtype()); }},

      {"maximum", binary<maximum>},
      {"minimum", binary<minimum>},
      {"fmax", ignoring_nan<maximum>},
      {"fmin", ignoring_nan<minimum>},
      {"clamp clip clamp_min clamp_max", clamped},
      {"where",
       [](N n) -> Tensors {
         if (!n.has(1)) return find_rule("aten.nonzero_numpy")->meaning(n);
         return {where(n[0], n.cast(1), n.cast(2))};
       }},
      {"masked_fill", [](N n) { return where(n[1], n.cast(2), n[0]); }},
      {"nan_to_num", made_finite},

      {"eq", binary<equal>},
      {"ne not_equal", binary<not_equal>},
      {"lt less", binary<less>},
      {"le less_equal", binary<less_equal>},
      {"gt greater", binary<greater>},
      {"ge greater_equal", binary<greater_equal>},
      {"isclose", are_close},
      {"isnan", unary<isnan>},
      {"isinf", unary<isinf>},
      {"isfinite", unary<isfinite>},
      {"isposinf", [](N n) { return logical_and(isinf(n[0]), n[0] > 0); }},
      {"isneginf", [](N n) { return logical_and(isinf(n[0]), n[0] < 0); }},
      {"signbit", unary<sign_bit>},

      {"logical_and", logical<logical_and>},
      {"logical_or", logical<logical_or>},
      {"logical_xor", logical<logical_xor>},
      {"logical_not", unary<logical_not>},
      {"bitwise_and __and__", binary<bitwise_and>},
      {"bitwise_or __or__", binary<bitwise_or>},
      {"bitwise_xor __xor__", binary<bitwise_xor>},
      {"bitwise_left_shift __lshift__", binary<bitwise_left_shift>},
      {"bitwise_right_shift __rshift__", binary<bitwise_right_shift>},
      {"bitwise_not", unary<bitwise_invert>},

      {"neg negative", unary<negative>},
      {"abs absolute", unary<abs>},
      {"sign sgn", unary<sign>},
      {"square", unary<square>},
      {"reciprocal", unary<reciprocal>},
      {"sqrt", unary<sqrt>},
      {"rsqrt", unary<rsqrt>},
      {"exp", unary<exp>},
      {"exp2 special_exp2", [](N n) { return pow(2.0, n.cast(0)); }},
      {"expm1 special_expm1", unary<expm1>},
      {"log", unary<log>},
      {"log1p special_log1p", unary<log1p>},
      {"log2", unary<log2>},
      {"log10", unary<log10>},
      {"logit special_logit", log_odds},
      {"erf special_erf", unary<erf>},
      {"erfc special_erfc", [](N n) { return 1 - erf(widened(n[0])); }},
      {"erfinv special_erfinv", unary<erfinv>},
      {"special_ndtr", [](N n) { return (1 + erf(n.cast(0) / std::numbers::sqrt2)) / 2; }},
      {"floor", unary<floor>},
      {"ceil", unary<ceil>},
      {"trunc fix", unary<trunc>},
      {"frac", [](N n) { return n[0] - trunc(n[0]); }},
      {"round special_round", rounded},

      {"sin", unary<sin>},
      {"cos", unary<cos>},
      {"tan", unary<tan>},
      {"asin arcsin", unary<asin>},
      {"acos arccos", unary<acos>},
      {"atan arctan", unary<atan>},
      {"sinh", unary<sinh>},
      {"cosh", unary<cosh>},
      {"tanh", unary<tanh>},
      {"asinh arcsinh", unary<asinh>},
      {"acosh arccosh", unary<acosh>},
      {"atanh arctanh", unary<atanh>},
      {"sinc special_sinc", unary<cardinal_sine>},
      {"deg2rad", [](N n) { return n[0] * (std::numbers::pi / 180); }},
      {"rad2deg", [](N n) { return n[0] * (180 / std::numbers::pi); }},
  };
}

}  // namespace plait::torch
