// The scalar table: functions of one real number.
#include <cmath>
#include <limits>
#include <numbers>

#include "core/tensor/variable.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

const Op expm1_op = real_row(
    "expm1", [](double a) { return std::expm1(a); }, "expm1({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * exp(call.input(0)); });

const Op log1p_op = real_row(
    "log1p", [](double a) { return std::log1p(a); }, "log1p({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy / (call.input(0) + 1); });

const Op log2_op = real_row(
    "log2", [](double a) { return std::log2(a); }, "log2({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy / (call.input(0) * std::numbers::ln2);
    });

const Op log10_op = real_row(
    "log10", [](double a) { return std::log10(a); }, "log10({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy / (call.input(0) * std::numbers::ln10);
    });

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

const Op erfinv_op = real_row(
    "erfinv", [](double a) { return inverse_erf(a); }, "erfinv({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * exp(square(call.output())) / (2 * std::numbers::inv_sqrtpi);
    });

Tensor to_whole(const Op& op, const Tensor& x) {
  return is_floating(x.dtype()) ? apply(op, {x}) : read(x);
}

}  // namespace

const Op reciprocal_op = real_row(
    "reciprocal", [](double a) { return 1 / a; }, "{t}(1) / {a}",
    [](const Call& call, const Tensor& dy, std::size_t) { return -dy * square(call.output()); });

const Op sqrt_op = real_row(
    "sqrt", [](double a) { return std::sqrt(a); }, "sqrt({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * 0.5 / call.output(); });

const Op rsqrt_op = real_row(
    "rsqrt", [](double a) { return 1 / std::sqrt(a); }, "rsqrt({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * -0.5 * pow(call.output(), 3);
    });

const Op exp_op = real_row(
    "exp", [](double a) { return std::exp(a); }, "exp({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * call.output(); });

const Op log_op = real_row(
    "log", [](double a) { return std::log(a); }, "log({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy / call.input(0); });

const Op tanh_op = real_row(
    "tanh", [](double a) { return std::tanh(a); }, "tanh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * (1 - square(call.output()));
    });

const Op erf_op = real_row(
    "erf", [](double a) { return std::erf(a); }, "erf({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * (2 * std::numbers::inv_sqrtpi) * exp(-square(call.input(0)));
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

}  // namespace plait
