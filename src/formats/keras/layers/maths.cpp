// The arithmetic of keras.ops, and of TensorFlow in the models of Keras 2.
#include <cmath>

#include "formats/common/spellings.hpp"
#include "formats/keras/layers/families.hpp"
#include "plait/linalg.hpp"

namespace plait::keras {
namespace {

using Operand = const TensorLike&;

template <Binary function>
Tensor binary(S s) {
  return function(s.first().operand(), s["y"].operand());
}

Tensor divide_or_zero(Operand x, Operand y) { return where(y == 0, 0, x / where(y == 0, 1, y)); }
Tensor squared_difference(Operand x, Operand y) { return square(x - y); }
Tensor hypotenuse(Operand x, Operand y) { return sqrt(x * x + y * y); }
Tensor log_add_exp(Operand x, Operand y) { return maximum(x, y) + log1p(exp(-abs(x - y))); }

Tensor in_stated_dtype(S s, const Tensor& x) {
  return s["dtype"].is<std::string>() ? astype(x, parse_dtype(s["dtype"].text())) : x;
}

/// A cast to the same dtype returns its input itself, and so keeps its mask.
KerasValue cast(S s) {
  const Tensor y = in_stated_dtype(s, s.input());
  return s.first().is<Flow>() && y.dtype() == s.input().dtype() ? s.first() : y;
}

/// An integer total is int32, unless x is int64.
Tensor as_narrow_as(const Tensor& x, const Tensor& total) {
  return is_floating(total.dtype()) || x.dtype() == DType::int64 || total.dtype() == DType::bool_
             ? total
             : astype(total, DType::int32);
}

template <Tensor (*reduce)(const Tensor&, const Ints&, bool)>
Tensor reduced(S s) {
  Tensor x = s.input();
  if (s["axis"].is<KerasValue::List>() && !s["axis"]) return x;
  return in_stated_dtype(
      s, as_narrow_as(x, reduce(x, s["axis"].integers({}), s["keepdims"].flag(false))));
}

Tensor variance(const Tensor& x, const Ints& axes, bool keep) { return var(x, axes, keep); }
Tensor deviation(const Tensor& x, const Ints& axes, bool keep) { return stddev(x, axes, keep); }
Tensor count_nonzero(const Tensor& x, const Ints& axes, bool keep) {
  return sum(x != 0, axes, keep);
}

Tensor vector_norm(S s) {
  const Integers axes = s["axis"].integers({});
  const bool keep = s["keepdims"].flag(false);
  if (s["ord"].spelling() != "1") return sqrt(sum(square(s.input()), axes, keep));
  if (axes.size() != 1) fail("ord=1 is supported along one axis only");
  return sum(abs(s.input()), axes, keep);
}

/// With no axis, Keras flattens, and TensorFlow takes the first.
template <Tensor (*find)(const Tensor&, std::optional<int>, bool)>
Tensor place_of(S s) {
  const bool is_tensorflows = s.layer.dialect.is_keras_2();
  const std::optional<int> axis =
      s["axis"].given() || is_tensorflows ? std::optional(s["axis"].integer(0)) : std::nullopt;
  const Tensor place = find(s.input(), axis, s["keepdims"].flag(false));
  return in_stated_dtype(s, is_tensorflows ? place : astype(place, DType::int32));
}

template <Tensor (*scan)(const Tensor&, const Ints&)>
Tensor scanned(S s) {
  const bool flattens = !s["axis"].given() && !s.layer.dialect.is_keras_2();
  const Tensor x = in_stated_dtype(s, flattens ? flatten(s.input()) : s.input());
  return as_narrow_as(x, scan(x, s["axis"].integer(0)));
}

Tensor product(S s) {
  const Tensor a = s.input();
  const Tensor b = s["y"].tensor();
  return matmul(s["transpose_a"] ? matrix_transpose(a) : a,
                s["transpose_b"] ? matrix_transpose(b) : b);
}

Tensor tensor_dot(S s) {
  const Tensor b = s["y"].tensor();
  const KerasValue axes = s["axes"];
  if (axes.is<KerasValue::List>())
    return contracted(s.input(), b, axes.at(0).integers(), axes.at(1).integers());
  const int count = std::min(axes.integer(2), b.ndim());
  return contracted(s.input(), b, axes_between(-count, 0), axes_between(0, count));
}

Tensor dot_product(S s) {
  const Tensor b = s["y"].tensor();
  if (s.input().ndim() == 0 || b.ndim() == 0) return s.input() * b;
  return contracted(s.input(), b, {-1}, {b.ndim() == 1 ? 0 : -2});
}

Tensor summed_by_labels(S s) {
  Tensors operands;
  for (const KerasValue& each : s.first().list()) operands.push_back(each.tensor());
  return einsum(s["subscripts"].text(), operands);
}

Tensor rounded(S s) {
  const double scale = std::pow(10, s["decimals"].integer(0));
  return scale == 1 ? round(s.input()) : round(s.input() * scale) / scale;
}

Tensor with_numbers_only(S s) {
  constexpr double largest = std::numeric_limits<float>::max();
  const Tensor x = s.input();
  const Tensor ends = where(x > 0, s["posinf"].real(largest), s["neginf"].real(-largest));
  return where(isnan(x), s["nan"].real(0), where(isinf(x), ends, x));
}

KerasValue moments(S s) {
  const Integers axes = s["axes"].integers();
  const bool keep = s["keepdims"].flag(false);
  return KerasValue::List{mean(s.input(), axes, keep), var(s.input(), axes, keep)};
}

}  // namespace

Rules maths_rules() {
  constexpr std::string_view two = "y/x2/b;";
  constexpr std::string_view over_axes = "axis/reduction_indices; keepdims/keep_dims";
  return {
      {"ops.Add tf.add tf.AddV2 tf.Add tf.bias_add", "y/x2/bias;", binary<add>},
      {"ops.Subtract tf.subtract tf.Sub", two, binary<subtract>},
      {"ops.Multiply tf.multiply tf.Mul", two, binary<multiply>},
      {"ops.Divide ops.TrueDivide tf.truediv tf.divide tf.realdiv tf.RealDiv", two, binary<divide>},
      {"ops.DivideNoNan tf.divide_no_nan", two, binary<divide_or_zero>},
      {"ops.FloorDivide tf.floordiv tf.floor_div", two, binary<floor_divide>},
      {"ops.Mod tf.floormod tf.mod", two, binary<remainder>},
      {"ops.Fmod", two, binary<fmod>},
      {"ops.Power tf.pow tf.Pow", two, binary<pow>},
      {"ops.Maximum tf.maximum tf.Maximum", two, binary<maximum>},
      {"ops.Minimum tf.minimum tf.Minimum", two, binary<minimum>},
      {"ops.Arctan2", two, binary<atan2>},
      {"ops.Hypot", two, binary<hypotenuse>},
      {"ops.Logaddexp", two, binary<log_add_exp>},
      {"tf.squared_difference tf.SquaredDifference", two, binary<squared_difference>},
      {"ops.Equal tf.equal", two, binary<equal>},
      {"ops.NotEqual tf.not_equal", two, binary<not_equal>},
      {"ops.Less tf.less", two, binary<less>},
      {"ops.LessEqual tf.less_equal", two, binary<less_equal>},
      {"ops.Greater tf.greater", two, binary<greater>},
      {"ops.GreaterEqual tf.greater_equal", two, binary<greater_equal>},
      {"ops.LogicalAnd tf.logical_and", two, binary<logical_and>},
      {"ops.LogicalOr tf.logical_or", two, binary<logical_or>},
      {"ops.LogicalXor tf.logical_xor", two, binary<logical_xor>},
      {"ops.BitwiseAnd", two, binary<bitwise_and>},
      {"ops.BitwiseOr", two, binary<bitwise_or>},
      {"ops.BitwiseXor", two, binary<bitwise_xor>},

      {"ops.Negative tf.negative tf.Neg", "", unary<negative>},
      {"ops.Absolute ops.Abs tf.abs tf.Abs", "", unary<abs>},
      {"ops.Sign tf.sign", "", unary<sign>},
      {"ops.Square tf.square tf.Square", "", unary<square>},
      {"ops.Sqrt tf.sqrt tf.Sqrt", "", unary<sqrt>},
      {"ops.Rsqrt tf.rsqrt tf.Rsqrt", "", unary<rsqrt>},
      {"ops.Reciprocal tf.reciprocal", "", unary<reciprocal>},
      {"ops.Exp tf.exp tf.Exp", "", unary<exp>},
      {"ops.Exp2", "", [](S s) { return pow(2.0, s.input()); }},
      {"ops.Expm1 tf.expm1", "", unary<expm1>},
      {"ops.Log tf.log tf.Log", "", unary<log>},
      {"ops.Log1p tf.log1p", "", unary<log1p>},
      {"ops.Log2", "", unary<log2>},
      {"ops.Log10", "", unary<log10>},
      {"ops.Sin tf.sin", "", unary<sin>},
      {"ops.Cos tf.cos", "", unary<cos>},
      {"ops.Tan tf.tan", "", unary<tan>},
      {"ops.Arcsin tf.asin", "", unary<asin>},
      {"ops.Arccos tf.acos", "", unary<acos>},
      {"ops.Arctan tf.atan", "", unary<atan>},
      {"ops.Sinh tf.sinh", "", unary<sinh>},
      {"ops.Cosh tf.cosh", "", unary<cosh>},
      {"ops.Tanh tf.tanh tf.Tanh", "", unary<tanh>},
      {"ops.Arcsinh tf.asinh", "", unary<asinh>},
      {"ops.Arccosh tf.acosh", "", unary<acosh>},
      {"ops.Arctanh tf.atanh", "", unary<atanh>},
      {"ops.Erf tf.erf", "", unary<erf>},
      {"ops.Erfinv", "", unary<erfinv>},
      {"ops.Floor tf.floor", "", unary<floor>},
      {"ops.Ceil tf.ceil", "", unary<ceil>},
      {"ops.Trunc", "", unary<trunc>},
      {"ops.Round tf.round", "decimals", rounded},
      {"ops.Isnan tf.is_nan", "", unary<isnan>},
      {"ops.Isinf tf.is_inf", "", unary<isinf>},
      {"ops.Isfinite tf.is_finite", "", unary<isfinite>},
      {"ops.LogicalNot tf.logical_not", "", unary<logical_not>},
      {"ops.BitwiseInvert ops.BitwiseNot", "", unary<bitwise_invert>},
      {"ops.NanToNum", "nan posinf neginf", with_numbers_only},
      {"ops.Clip tf.clip_by_value", "x_min/clip_value_min x_max/clip_value_max;",
       [](S s) {
         return clip(s.input(), optional_operand(s["x_min"]), optional_operand(s["x_max"]));
       }},
      {"ops.Cast ops.ConvertToTensor tf.cast tf.convert_to_tensor", "dtype;", cast},
      {"ops.Array ops.Copy tf.identity tf.Identity", "dtype;",
       [](S s) { return in_stated_dtype(s, s.input()); }},
      {"ops.StopGradient tf.stop_gradient", "", [](S s) { return s.input().detach(); }},
      {"ops.Where tf.where tf.where_v2", "x/x1 y/x2;",
       [](S s) {
         return where(astype(s.input(), DType::bool_), s["x"].operand(), s["y"].operand());
       }},

      {"ops.Sum tf.reduce_sum tf.Sum", over_axes, reduced<sum>},
      {"ops.Prod tf.reduce_prod", over_axes, reduced<prod>},
      {"ops.Mean tf.reduce_mean tf.Mean", over_axes, reduced<mean>},
      {"ops.Max ops.Amax tf.reduce_max tf.Max", over_axes, reduced<max>},
      {"ops.Min ops.Amin tf.reduce_min tf.Min", over_axes, reduced<min>},
      {"ops.Any tf.reduce_any", over_axes, reduced<any>},
      {"ops.All tf.reduce_all", over_axes, reduced<all>},
      {"ops.Var tf.reduce_variance", over_axes, reduced<variance>},
      {"ops.Std tf.reduce_std", over_axes, reduced<deviation>},
      {"ops.Logsumexp tf.reduce_logsumexp", over_axes, reduced<logsumexp>},
      {"ops.CountNonzero", over_axes, reduced<count_nonzero>},
      {"ops.Norm tf.norm", "ord=1|2|fro|euclidean axis keepdims", vector_norm},
      {"ops.Moments tf.moments", "axes; keepdims synchronized", moments},
      {"ops.Argmax tf.argmax", "axis; keepdims dtype/output_type", place_of<argmax>},
      {"ops.Argmin tf.argmin", "axis; keepdims dtype/output_type", place_of<argmin>},
      {"ops.Cumsum tf.cumsum", "axis;", scanned<cumulative_sum>},
      {"ops.Cumprod tf.cumprod", "axis;", scanned<cumulative_prod>},

      {"ops.Matmul tf.matmul tf.MatMul tf.BatchMatMulV2",
       "y/x2/b; transpose_a/adj_x transpose_b/adj_y", product},
      {"ops.Dot", two, dot_product},
      {"ops.Tensordot tf.tensordot", "y/x2/b axes;", tensor_dot},
      {"ops.Einsum", "* subscripts", summed_by_labels},
  };
}

}  // namespace plait::keras
