// The scalar table: roots, exponentials, logarithms, trigonometry and rounding.
#include <cmath>
#include <limits>
#include <numbers>

#include "core/tensor/variable.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

/// A point y = f(x), and the gradient `dy` that arrives there.
struct Point {
  const Tensor& x;
  const Tensor& y;
  const Tensor& dy;
};

/// A real_row() for a function of one number. `Gradient` maps a Point to the gradient of x.
template <double (*function)(double), class Gradient>
constexpr Op unary_row(std::string_view name, std::string_view spelling, Gradient /*gradient*/) {
  return real_row(
      name, [](double a) { return function(a); }, spelling,
      [](const Call& call, const Tensor& dy, std::size_t) {
        return Gradient{}(Point{call.input(0), call.output(), dy});
      });
}

const Op expm1_op =
    unary_row<std::expm1>("expm1", "expm1({a})", [](Point p) { return p.dy * exp(p.x); });

const Op log1p_op =
    unary_row<std::log1p>("log1p", "log1p({a})", [](Point p) { return p.dy / (p.x + 1); });

const Op log2_op = unary_row<std::log2>("log2", "log2({a})",
                                        [](Point p) { return p.dy / (p.x * std::numbers::ln2); });

const Op log10_op = unary_row<std::log10>(
    "log10", "log10({a})", [](Point p) { return p.dy / (p.x * std::numbers::ln10); });

const Op sin_op = unary_row<std::sin>("sin", "sin({a})", [](Point p) { return p.dy * cos(p.x); });

const Op cos_op = unary_row<std::cos>("cos", "cos({a})", [](Point p) { return -p.dy * sin(p.x); });

const Op tan_op =
    unary_row<std::tan>("tan", "tan({a})", [](Point p) { return p.dy * (1 + square(p.y)); });

const Op asin_op = unary_row<std::asin>(
    "asin", "asin({a})", [](Point p) { return p.dy * rsqrt(1 - square(widened(p.x))); });

const Op acos_op = unary_row<std::acos>(
    "acos", "acos({a})", [](Point p) { return -p.dy * rsqrt(1 - square(widened(p.x))); });

const Op atan_op = unary_row<std::atan>("atan", "atan({a})",
                                        [](Point p) { return p.dy / (1 + square(widened(p.x))); });

const Op atan2_op = real_row(
    "atan2", [](double a, double b) { return std::atan2(a, b); }, "atan2({a}, {b})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      const Tensor y = widened(call.input(0));
      const Tensor x = widened(call.input(1));
      return dy * (i == 0 ? x : -y) / (square(x) + square(y));
    });

const Op sinh_op =
    unary_row<std::sinh>("sinh", "sinh({a})", [](Point p) { return p.dy * cosh(p.x); });

const Op cosh_op =
    unary_row<std::cosh>("cosh", "cosh({a})", [](Point p) { return p.dy * sinh(p.x); });

const Op asinh_op = unary_row<std::asinh>(
    "asinh", "asinh({a})", [](Point p) { return p.dy * rsqrt(square(widened(p.x)) + 1); });

const Op acosh_op = unary_row<std::acosh>(
    "acosh", "acosh({a})", [](Point p) { return p.dy * rsqrt(square(widened(p.x)) - 1); });

const Op atanh_op = unary_row<std::atanh>(
    "atanh", "atanh({a})", [](Point p) { return p.dy / (1 - square(widened(p.x))); });

const Op floor_op = real_row("floor", [](double a) { return std::floor(a); }, "floor({a})");
const Op ceil_op = real_row("ceil", [](double a) { return std::ceil(a); }, "ceil({a})");
const Op trunc_op = real_row("trunc", [](double a) { return std::trunc(a); }, "trunc({a})");
const Op round_op = real_row("round", [](double a) { return std::nearbyint(a); }, "rint({a})");

/// Newton's method on log erfc, which is concave and nearly a parabola, so that it converges from
/// anywhere in a few steps.
double inverse_erf(double a) {
  constexpr int steps = 5;
  const double size = std::abs(a);
  if (!(size < 1))
    return size == 1 ? a * std::numeric_limits<double>::infinity()
                     : std::numeric_limits<double>::quiet_NaN();
  const double goal = std::log1p(-size);
  double x = std::sqrt(-std::log1p(-size * size) * std::numbers::pi / 4);
  for (int i = 0; i < steps; ++i) {
    const double tail = std::erfc(x);
    const double now = x < 1 ? std::log1p(-std::erf(x)) : std::log(tail);
    x += (now - goal) * tail * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(x, a);
}

const Op erfinv_op = unary_row<inverse_erf>("erfinv", "erfinv({a})", [](Point p) {
  return p.dy * exp(square(p.y)) / (2 * std::numbers::inv_sqrtpi);
});

Tensor to_whole(const Op& op, const Tensor& x) {
  return is_floating(x.dtype()) ? apply(op, {x}) : read(x);
}

}  // namespace

const Op reciprocal_op = real_row(
    "reciprocal", [](double a) { return 1 / a; }, "{t}(1) / {a}",
    [](const Call& call, const Tensor& dy, std::size_t) { return -dy * square(call.output()); });

const Op sqrt_op =
    unary_row<std::sqrt>("sqrt", "sqrt({a})", [](Point p) { return p.dy * 0.5 / p.y; });

const Op rsqrt_op = real_row(
    "rsqrt", [](double a) { return 1 / std::sqrt(a); }, "rsqrt({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * -0.5 * pow(call.output(), 3);
    });

const Op exp_op = unary_row<std::exp>("exp", "exp({a})", [](Point p) { return p.dy * p.y; });

const Op log_op = unary_row<std::log>("log", "log({a})", [](Point p) { return p.dy / p.x; });

const Op tanh_op =
    unary_row<std::tanh>("tanh", "tanh({a})", [](Point p) { return p.dy * (1 - square(p.y)); });

const Op erf_op = unary_row<std::erf>("erf", "erf({a})", [](Point p) {
  return p.dy * (2 * std::numbers::inv_sqrtpi) * exp(-square(p.x));
});

Tensor reciprocal(const Tensor& x) { return apply(reciprocal_op, {as_real(x)}); }
Tensor sqrt(const Tensor& x) { return apply(sqrt_op, {as_real(x)}); }
Tensor rsqrt(const Tensor& x) { return apply(rsqrt_op, {as_real(x)}); }
Tensor exp(const Tensor& x) { return apply(exp_op, {as_real(x)}); }
Tensor expm1(const Tensor& x) { return apply(expm1_op, {as_real(x)}); }
Tensor log(const Tensor& x) { return apply(log_op, {as_real(x)}); }
Tensor log1p(const Tensor& x) { return apply(log1p_op, {as_real(x)}); }
Tensor log2(const Tensor& x) { return apply(log2_op, {as_real(x)}); }
Tensor log10(const Tensor& x) { return apply(log10_op, {as_real(x)}); }
Tensor tanh(const Tensor& x) { return apply(tanh_op, {as_real(x)}); }
Tensor erf(const Tensor& x) { return apply(erf_op, {as_real(x)}); }
Tensor erfinv(const Tensor& x) { return apply(erfinv_op, {as_real(x)}); }
Tensor floor(const Tensor& x) { return to_whole(floor_op, x); }
Tensor ceil(const Tensor& x) { return to_whole(ceil_op, x); }
Tensor trunc(const Tensor& x) { return to_whole(trunc_op, x); }
Tensor round(const Tensor& x) { return to_whole(round_op, x); }

Tensor sin(const Tensor& x) { return apply(sin_op, {as_real(x)}); }
Tensor cos(const Tensor& x) { return apply(cos_op, {as_real(x)}); }
Tensor tan(const Tensor& x) { return apply(tan_op, {as_real(x)}); }
Tensor asin(const Tensor& x) { return apply(asin_op, {as_real(x)}); }
Tensor acos(const Tensor& x) { return apply(acos_op, {as_real(x)}); }
Tensor atan(const Tensor& x) { return apply(atan_op, {as_real(x)}); }
Tensor sinh(const Tensor& x) { return apply(sinh_op, {as_real(x)}); }
Tensor cosh(const Tensor& x) { return apply(cosh_op, {as_real(x)}); }
Tensor asinh(const Tensor& x) { return apply(asinh_op, {as_real(x)}); }
Tensor acosh(const Tensor& x) { return apply(acosh_op, {as_real(x)}); }
Tensor atanh(const Tensor& x) { return apply(atanh_op, {as_real(x)}); }

Tensor atan2(const TensorLike& y, const TensorLike& x) {
  const DType common = common_dtype(y, x);
  const DType dtype = is_floating(common) ? common : DType::float32;
  return apply(atan2_op, {as_tensor(y, dtype), as_tensor(x, dtype)});
}

}  // namespace plait
