// The scalar table: circular and hyperbolic functions. tanh is with the other real functions.
#include <cmath>

#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

const Op sin_op = real_row(
    "sin", [](double a) { return std::sin(a); }, "sin({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * cos(call.input(0)); });

const Op cos_op = real_row(
    "cos", [](double a) { return std::cos(a); }, "cos({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return -dy * sin(call.input(0)); });

const Op tan_op = real_row(
    "tan", [](double a) { return std::tan(a); }, "tan({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * (1 + square(call.output()));
    });

const Op asin_op = real_row(
    "asin", [](double a) { return std::asin(a); }, "asin({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * rsqrt(1 - square(widened(call.input(0))));
    });

const Op acos_op = real_row(
    "acos", [](double a) { return std::acos(a); }, "acos({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return -dy * rsqrt(1 - square(widened(call.input(0))));
    });

const Op atan_op = real_row(
    "atan", [](double a) { return std::atan(a); }, "atan({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy / (1 + square(widened(call.input(0))));
    });

const Op atan2_op = real_row(
    "atan2", [](double a, double b) { return std::atan2(a, b); }, "atan2({a}, {b})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      const Tensor y = widened(call.input(0));
      const Tensor x = widened(call.input(1));
      return dy * (i == 0 ? x : -y) / (square(x) + square(y));
    });

const Op sinh_op = real_row(
    "sinh", [](double a) { return std::sinh(a); }, "sinh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * cosh(call.input(0)); });

const Op cosh_op = real_row(
    "cosh", [](double a) { return std::cosh(a); }, "cosh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * sinh(call.input(0)); });

const Op asinh_op = real_row(
    "asinh", [](double a) { return std::asinh(a); }, "asinh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * rsqrt(square(widened(call.input(0))) + 1);
    });

const Op acosh_op = real_row(
    "acosh", [](double a) { return std::acosh(a); }, "acosh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * rsqrt(square(widened(call.input(0))) - 1);
    });

const Op atanh_op = real_row(
    "atanh", [](double a) { return std::atanh(a); }, "atanh({a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy / (1 - square(widened(call.input(0))));
    });

}  // namespace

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
