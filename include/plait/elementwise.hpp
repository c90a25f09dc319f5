// Element-wise ops. Operands broadcast as in NumPy, and are promoted to their result_type().
// Real-valued functions convert integers to float32. Integer arithmetic wraps around, and integer
// division by zero gives zero.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

/// Converts to `dtype`. Floats become integers by truncation.
Tensor astype(const Tensor& x, DType dtype);

Tensor negative(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x)
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const TensorLike& y, const TensorLike& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor erfinv(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
/// Rounds to the nearest integer, with ties to even.
Tensor round(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor logical_not(const Tensor& x);

Tensor add(const TensorLike& a, const TensorLike& b);
Tensor subtract(const TensorLike& a, const TensorLike& b);
Tensor multiply(const TensorLike& a, const TensorLike& b);
/// True division, for integers too.
Tensor divide(const TensorLike& a, const TensorLike& b);
/// The quotient rounded down, as in Python.
Tensor floor_divide(const TensorLike& a, const TensorLike& b);
/// The remainder of floor_divide(), which has the sign of `b`.
Tensor remainder(const TensorLike& a, const TensorLike& b);
/// The quotient rounded toward zero, as in C.
Tensor trunc_divide(const TensorLike& a, const TensorLike& b);
/// The remainder of trunc_divide(), which has the sign of `a`.
Tensor fmod(const TensorLike& a, const TensorLike& b);
Tensor pow(const TensorLike& base, const TensorLike& exponent);
/// The larger operand. NaN propagates. At a tie, each operand gets half of the gradient.
Tensor maximum(const TensorLike& a, const TensorLike& b);
/// As maximum(), for the smaller operand.
Tensor minimum(const TensorLike& a, const TensorLike& b);
/// Limits x to the range from `min` to `max`. Either bound may be omitted.
Tensor clip(const Tensor& x, const std::optional<TensorLike>& min,
            const std::optional<TensorLike>& max = {});

/// PyTorch's name for clip().
inline Tensor clamp(const Tensor& x, const std::optional<TensorLike>& min,
                    const std::optional<TensorLike>& max = {}) {
  return clip(x, min, max);
}

Tensor equal(const TensorLike& a, const TensorLike& b);
Tensor not_equal(const TensorLike& a, const TensorLike& b);
Tensor less(const TensorLike& a, const TensorLike& b);
Tensor less_equal(const TensorLike& a, const TensorLike& b);
Tensor greater(const TensorLike& a, const TensorLike& b);
Tensor greater_equal(const TensorLike& a, const TensorLike& b);
Tensor logical_and(const TensorLike& a, const TensorLike& b);
Tensor logical_or(const TensorLike& a, const TensorLike& b);
Tensor logical_xor(const TensorLike& a, const TensorLike& b);
Tensor where(const Tensor& condition, const TensorLike& if_true, const TensorLike& if_false);

// The bitwise ops take integers, and all but the shifts take bools. A shift by a negative distance,
// or by the dtype's width or more, shifts all bits out.

Tensor bitwise_and(const TensorLike& a, const TensorLike& b);
Tensor bitwise_or(const TensorLike& a, const TensorLike& b);
Tensor bitwise_xor(const TensorLike& a, const TensorLike& b);
Tensor bitwise_invert(const Tensor& x);
Tensor bitwise_left_shift(const TensorLike& a, const TensorLike& b);
Tensor bitwise_right_shift(const TensorLike& a, const TensorLike& b);

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

/// Whether gelu() is exact, or uses the tanh approximation.
enum class GeluApproximation : std::uint8_t { none, tanh };
Tensor gelu(const Tensor& x, GeluApproximation approximate = GeluApproximation::none);

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const TensorLike& a, const TensorLike& b) { return add(a, b); }
inline Tensor operator-(const TensorLike& a, const TensorLike& b) { return subtract(a, b); }
inline Tensor operator*(const TensorLike& a, const TensorLike& b) { return multiply(a, b); }
inline Tensor operator/(const TensorLike& a, const TensorLike& b) { return divide(a, b); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator&(const TensorLike& a, const TensorLike& b) { return bitwise_and(a, b); }
inline Tensor operator|(const TensorLike& a, const TensorLike& b) { return bitwise_or(a, b); }
inline Tensor operator^(const TensorLike& a, const TensorLike& b) { return bitwise_xor(a, b); }
inline Tensor operator<<(const Tensor& a, const TensorLike& b) { return bitwise_left_shift(a, b); }
inline Tensor operator>>(const Tensor& a, const TensorLike& b) { return bitwise_right_shift(a, b); }
inline Tensor operator==(const TensorLike& a, const TensorLike& b) { return equal(a, b); }
inline Tensor operator!=(const TensorLike& a, const TensorLike& b) { return not_equal(a, b); }
inline Tensor operator<(const TensorLike& a, const TensorLike& b) { return less(a, b); }
inline Tensor operator<=(const TensorLike& a, const TensorLike& b) { return less_equal(a, b); }
inline Tensor operator>(const TensorLike& a, const TensorLike& b) { return greater(a, b); }
inline Tensor operator>=(const TensorLike& a, const TensorLike& b) { return greater_equal(a, b); }

// The compound assignments assign to a variable, or to a gradient that grad() returned. They throw
// for a value of a state_dict(). Any other handle is rebound to the result, and its copies and
// views keep the old value.

Tensor& operator+=(Tensor& a, const TensorLike& b);
Tensor& operator-=(Tensor& a, const TensorLike& b);
Tensor& operator*=(Tensor& a, const TensorLike& b);
Tensor& operator/=(Tensor& a, const TensorLike& b);

}  // namespace plait
