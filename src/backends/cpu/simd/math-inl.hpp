// Elementary functions on vectors, with their special values. The polynomials are minimax fits on
// the stated ranges. tests/cpp/cpu_math_test.cpp tests each function against its error bound.
#if defined(PLAIT_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_MATH_INL
#undef PLAIT_MATH_INL
#else
#define PLAIT_MATH_INL
#endif

#include <numbers>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

inline constexpr int mantissa_bits = 23;
inline constexpr int exponent_bias = 127;
/// ln 2 in two parts. The first is short, so that multiplying it by an exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);

/// The coefficient of the highest power comes first.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector y = all(highest);
  ((y = hn::MulAdd(y, x, all(rest))), ...);
  return y;
}

/// y · 2ⁿ, for a whole n from -126 to 128.
HWY_INLINE Vector scaled(Vector y, Vector n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return {_mm512_scalef_ps(y.raw, n.raw)};
#else
  const auto power_of_two = [](auto k) HWY_ATTR {
    return hn::BitCast(d, hn::ShiftLeft<mantissa_bits>(hn::Add(k, hn::Set(d_int, exponent_bias))));
  };
  // Without vectors this is a C++ cast, which is undefined for NaN. `y` keeps the NaN.
  constexpr bool is_a_cast = HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR;
  const auto whole = hn::ConvertTo(d_int, is_a_cast ? hn::IfThenZeroElse(hn::IsNaN(n), n) : n);
  // 2¹²⁸ is not a float, so the scale comes in two halves.
  const auto half = hn::ShiftRight<1>(whole);
  return hn::Mul(hn::Mul(y, power_of_two(half)), power_of_two(hn::Sub(whole, half)));
#endif
}

/// Results too small to be normal floats are zero, which avoids the slow path of most processors.
/// x must be at most 89, which holds wherever a maximum has been subtracted.
HWY_INLINE Vector bounded_exp(Vector x) {
  constexpr float lowest = -87.3365F;
  const Vector within = at_least(x, all(lowest));
  const Vector n = hn::Round(hn::Mul(within, all(std::numbers::log2e_v<float>)));
  const Vector r = hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), within));
  // On |r| ≤ ln 2 / 2.
  const Vector y = polynomial(r, 0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F,
                              0.49999994F, 1.0F, 1.0F);
  return hn::IfThenZeroElse(hn::Lt(x, all(lowest)), scaled(y, n));
}

HWY_INLINE Vector exp(Vector x) { return bounded_exp(at_most(x, all(89))); }

HWY_INLINE Vector log(Vector x) {
  const auto subnormal = hn::Lt(x, all(std::numeric_limits<float>::min()));
  const auto bits = hn::BitCast(d_int, hn::IfThenElse(subnormal, hn::Mul(x, all(0x1p23F)), x));
  // x = m · 2ⁿ, with m between √½ and √2.
  const auto exponent = hn::ShiftRight<mantissa_bits>(
      hn::Sub(bits, hn::BitCast(d_int, all(1 / std::numbers::sqrt2_v<float>))));
  const Vector m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<mantissa_bits>(exponent)));
  const Vector n =
      hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(subnormal, all(mantissa_bits)));
  // log m = 2 artanh s
  const Vector s = hn::Div(hn::Sub(m, all(1)), hn::Add(m, all(1)));
  const Vector series =
      hn::Mul(s, polynomial(hn::Mul(s, s), 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F));
  const Vector y = hn::MulAdd(n, all(ln2_high), hn::MulAdd(n, all(ln2_low), series));
  const Vector outside = hn::IfThenElse(hn::Eq(x, all(0)), all(-infinity),
                                        all(std::numeric_limits<float>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, all(0)), hn::IfThenElse(hn::Eq(x, all(infinity)), x, y), outside);
}

HWY_INLINE Vector sigmoid(Vector x) { return hn::Div(all(1), hn::Add(all(1), exp(hn::Neg(x)))); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector s = hn::Mul(x, x);
  const Vector near = hn::MulAdd(
      hn::Mul(size, s),
      polynomial(s, -0.00628247298F, 0.0210777577F, -0.0538538583F, 0.133326024F, -0.333333194F),
      size);
  const Vector far = hn::Sub(all(1), hn::Div(all(2), hn::Add(exp(hn::Add(size, size)), all(1))));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all(0.55F)), near, far), x);
}

/// erfc, for x ≥ 0. The fit ends at 4, where it is 2e-8; the tail beyond only has to die away.
HWY_INLINE Vector erfc_of_positive(Vector x) {
  const Vector fitted = at_most(x, all(4));
  const Vector slope =
      polynomial(fitted, 4.36357368e-06F, -6.7492103e-05F, 0.000424076745F, -0.00121134298F,
                 -0.000401420431F, 0.0195453726F, -0.102924824F, -0.63659358F, -1.12838066F);
  return bounded_exp(hn::Mul(x, hn::Add(slope, hn::Sub(fitted, x))));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = hn::Mul(size, polynomial(hn::Mul(x, x), 0.00471992791F, -0.0267581549F,
                                               0.112828381F, -0.376126081F, 1.12837911F));
  return hn::CopySign(
      hn::IfThenElse(hn::Lt(size, all(0.5F)), near, hn::Sub(all(1), erfc_of_positive(size))), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = hn::Mul(
      all(0.5F), erfc_of_positive(hn::Mul(hn::Abs(x), all(1 / std::numbers::sqrt2_v<float>))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail)));
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Mul(x, sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * slope, slope))));
}

HWY_INLINE Vector hardswish(Vector x) {
  return hn::Mul(x, at_most(at_least(polynomial(x, 1.0F / 6, 0.5F), all(0)), all(1)));
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
