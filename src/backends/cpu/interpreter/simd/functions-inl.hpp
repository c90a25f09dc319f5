// The rest of the scalar table's functions, on vectors of floats or of doubles. Each covers the
// usual arguments, and gives NaN for the others, which the caller then computes one by one.
// tests/cpp/cpu_math_test.cpp tests each function against its error bound.
#if defined(PLAIT_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_FUNCTIONS_INL
#undef PLAIT_FUNCTIONS_INL
#else
#define PLAIT_FUNCTIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

template <class T>
struct Functions {
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr hn::RebindToSigned<hn::ScalableTag<T>> whole{};
  using V = hn::Vec<hn::ScalableTag<T>>;
  using Mask = hn::Mask<hn::ScalableTag<T>>;
  using Limits = std::numeric_limits<T>;

  static constexpr bool is_float = std::is_same_v<T, float>;
  static constexpr int fraction_bits = Limits::digits - 1;
  /// Adding this rounds to a whole number, which the lowest bits then hold.
  static constexpr double rounding = 1.5 / Limits::epsilon();
  /// Up to this, both exp(x) and exp(-x) are normal numbers.
  static constexpr T largest_exponent = is_float ? 87 : 700;
  /// Its square is far from overflowing.
  static constexpr T large = 0x1p60;

  static HWY_INLINE V number(double value) { return hn::Set(tag, static_cast<T>(value)); }
  static HWY_INLINE V only(Mask valid, V x) {
    return hn::IfThenElse(valid, x, hn::Set(tag, Limits::quiet_NaN()));
  }
  static HWY_INLINE Mask below(V x, double bound) { return hn::Lt(hn::Abs(x), number(bound)); }

  /// Highway's functions convert to integers, which is undefined outside their domains.
  template <V (*Function)(hn::ScalableTag<T>, V)>
  static HWY_INLINE V where(Mask valid, V x) {
    return only(valid, Function(tag, hn::IfThenElse(valid, x, number(1))));
  }
  /// For a function with the sign of its argument, which then keeps that of a zero too.
  template <V (*Function)(hn::ScalableTag<T>, V)>
  static HWY_INLINE V signed_where(Mask valid, V x) {
    return hn::CopySign(where<Function>(valid, x), x);
  }

  static HWY_INLINE V exp(V x) {
    if constexpr (is_float) {
      return HWY_NAMESPACE::exp(x);
    } else {
      // A softmax's masked scores are common, and underflow.
      return hn::IfThenZeroElse(hn::Lt(x, number(-746)),
                                where<hn::Exp>(below(x, largest_exponent), x));
    }
  }
  static HWY_INLINE V expm1(V x) { return signed_where<hn::Expm1>(below(x, largest_exponent), x); }

  /// The logarithm to a base whose own logarithms of 2 and of e are given. The first is split, so
  /// that powers of the base give whole numbers.
  template <int Terms = is_float ? 5 : 11>
  static HWY_INLINE V logarithm(V x, long double of_two, double of_e) {
    // x = m · 2ⁿ, with m between √½ and √2, and log m = 2 artanh s.
    const auto bits = hn::BitCast(whole, hn::Abs(x));
    const auto exponent = hn::ShiftRight<fraction_bits>(
        hn::Sub(bits, hn::BitCast(whole, number(1 / std::numbers::sqrt2))));
    const V m = hn::BitCast(tag, hn::Sub(bits, hn::ShiftLeft<fraction_bits>(exponent)));
    const V n = hn::ConvertTo(tag, exponent);
    const V s = hn::Div(hn::Sub(m, number(1)), hn::Add(m, number(1)));
    V series = number(0);
    unrolled<Terms>([&](auto i) HWY_ATTR {
      series = hn::MulAdd(series, hn::Mul(s, s), number(2 * of_e / ((2 * (Terms - i)) - 1)));
    });
    const double high = static_cast<int>(of_two * 0x1p12) * 0x1p-12;
    const V low = hn::MulAdd(n, number(static_cast<double>(of_two - high)), hn::Mul(s, series));
    return only(hn::And(hn::Ge(x, number(Limits::min())), below(x, Limits::infinity())),
                hn::MulAdd(n, number(high), low));
  }
  static HWY_INLINE V log(V x) { return logarithm(x, std::numbers::ln2_v<long double>, 1); }
  static HWY_INLINE V log2(V x) { return logarithm(x, 1, std::numbers::log2e); }
  static HWY_INLINE V log10(V x) {
    return logarithm(x, std::numbers::ln2_v<long double> * std::numbers::log10e_v<long double>,
                     std::numbers::log10e);
  }
  static HWY_INLINE V log1p(V x) {
    return signed_where<hn::Log1p>(hn::And(hn::Gt(x, number(-1)), below(x, large)), x);
  }

  /// The Taylor series of cos(r) if `First` is 0, and of sin(r) / r if it is 1, for |r| ≤ π / 4.
  template <int First>
  static HWY_INLINE V wave(V square) {
    constexpr int terms = is_float ? 6 - First : 9;
    V y = number(0);
    unrolled<terms>([&](auto i) HWY_ATTR {
      constexpr int term = terms - 1 - decltype(i)::value;
      constexpr double coefficient =
          inverse_factorial((2 * term) + First) * (term % 2 == 0 ? 1 : -1);
      y = i == 0 ? number(coefficient) : hn::MulAdd(y, square, number(coefficient));
    });
    return y;
  }
  /// sin(x + Shift · π / 2). Highway's own cosine is not exactly 1 at 0, and may exceed 1.
  template <int Shift>
  static HWY_INLINE V shifted_sine(V x) {
    // Fused multiply-adds take away multiples of π / 2, in three parts, with no loss up to here.
    constexpr double largest_angle = HWY_NATIVE_FMA ? 0x1p18 : 0.75;
    constexpr std::array parts =
        is_float ? std::array{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}
                 : std::array{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
    const V rounder = number(rounding + Shift);
    const V rounded = hn::MulAdd(x, number(2 * std::numbers::inv_pi), rounder);
    const V quarters = hn::Sub(rounded, rounder);
    V r = x;
    for (const double part : parts) r = hn::NegMulAdd(quarters, number(part), r);
    r = hn::IfThenElse(hn::Eq(x, number(0)), x, r);
    const V square = hn::Mul(r, r);
    const auto bits = hn::BitCast(whole, rounded);
    const V y = hn::IfThenElse(hn::RebindMask(tag, hn::TestBit(bits, hn::Set(whole, 1))),
                               wave<0>(square), hn::Mul(r, wave<1>(square)));
    const Mask is_negated = hn::RebindMask(tag, hn::TestBit(bits, hn::Set(whole, 2)));
    return only(below(x, largest_angle), hn::IfThenElse(is_negated, hn::Neg(y), y));
  }
  static HWY_INLINE V sin(V x) { return shifted_sine<0>(x); }
  static HWY_INLINE V cos(V x) { return shifted_sine<1>(x); }
  static HWY_INLINE V tan(V x) { return hn::Div(sin(x), cos(x)); }
  static HWY_INLINE V asin(V x) { return signed_where<hn::Asin>(below(x, 1), x); }
  static HWY_INLINE V acos(V x) { return where<hn::Acos>(below(x, 1), x); }
  static HWY_INLINE V atan(V x) { return signed_where<hn::Atan>(below(x, large), x); }
  static HWY_INLINE V atan2(V y, V x) {
    const V angle = atan(hn::Abs(hn::Div(y, x)));
    return hn::CopySign(
        hn::IfThenElse(hn::Lt(x, number(0)), hn::Sub(number(std::numbers::pi), angle), angle), y);
  }

  static HWY_INLINE V sinh(V x) { return signed_where<hn::Sinh>(below(x, largest_exponent), x); }
  static HWY_INLINE V cosh(V x) {
    const V e = only(below(x, largest_exponent), exp(hn::Abs(x)));
    return hn::MulAdd(e, number(0.5), hn::Div(number(0.5), e));
  }
  static HWY_INLINE V tanh(V x) { return signed_where<hn::Tanh>(below(x, large), x); }
  static HWY_INLINE V asinh(V x) { return signed_where<hn::Asinh>(below(x, large), x); }
  static HWY_INLINE V acosh(V x) {
    return where<hn::Acosh>(hn::And(hn::Gt(x, number(1)), below(x, large)), x);
  }
  static HWY_INLINE V atanh(V x) { return signed_where<hn::Atanh>(below(x, 1), x); }

  static HWY_INLINE V sigmoid(V x) {
    return hn::Div(number(1), hn::Add(number(1), exp(hn::Neg(x))));
  }
  static HWY_INLINE V silu(V x) { return hn::Div(x, hn::Add(number(1), exp(hn::Neg(x)))); }
  static HWY_INLINE V softplus(V x) {
    return hn::Add(hn::ZeroIfNegative(x), log1p(exp(hn::Neg(hn::Abs(x)))));
  }

  /// In doubles, to the 36 bits or so that leave a float32 result well rounded.
  static HWY_INLINE V pow(V x, V y) {
    constexpr int terms = 10;
    const V exponent = hn::Mul(y, logarithm<8>(hn::Abs(x), 1, std::numbers::log2e));
    const V rounded = hn::Add(exponent, number(rounding));
    const V r =
        hn::Mul(hn::Sub(exponent, hn::Sub(rounded, number(rounding))), number(std::numbers::ln2));
    // The Taylor series of exp(r), as cosh(r) + sinh(r), whose chains are half as long.
    std::array halves{number(0), number(0)};
    unrolled<terms>([&](auto i) HWY_ATTR {
      constexpr double coefficient = inverse_factorial(terms - 1 - decltype(i)::value);
      halves[i % 2] = hn::MulAdd(halves[i % 2], hn::Mul(r, r), number(coefficient));
    });
    const auto bits = hn::Add(hn::BitCast(whole, hn::MulAdd(halves[0], r, halves[1])),
                              hn::ShiftLeft<fraction_bits>(hn::BitCast(whole, rounded)));
    const V size =
        hn::IfThenZeroElse(hn::And(hn::Eq(x, number(0)), hn::Gt(y, number(0))),
                           only(below(exponent, std::numeric_limits<float>::max_exponent - 1),
                                hn::BitCast(tag, bits)));
    const V half = hn::Mul(y, number(0.5));
    const Mask is_whole = hn::Eq(hn::Round(y), y);
    const Mask is_odd = hn::AndNot(hn::Eq(hn::Round(half), half), is_whole);
    return only(hn::Or(is_whole, hn::Ge(x, number(0))),
                hn::IfThenElse(is_odd, hn::CopySign(size, x), size));
  }

  /// Exact, since one fused multiply-add takes away a quotient that is at most 1 too large.
  static HWY_INLINE V fmod(V a, V b) {
    constexpr double largest_quotient = HWY_NATIVE_FMA ? 0x1p20 : 0;
    const V quotient = hn::Abs(hn::Div(a, b));
    const V rest = hn::NegMulAdd(hn::Floor(quotient), hn::Abs(b), hn::Abs(a));
    const V size = hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, number(0)), hn::Abs(b)));
    return only(below(quotient, largest_quotient), hn::CopySign(size, a));
  }
  /// Whether rounding the quotient down differs from rounding it toward zero.
  static HWY_INLINE Mask rounds_differently(V rest, V b) {
    return hn::AndNot(hn::Eq(rest, number(0)),
                      hn::Xor(hn::Lt(rest, number(0)), hn::Lt(b, number(0))));
  }
  static HWY_INLINE V remainder(V a, V b) {
    const V rest = fmod(a, b);
    return hn::Add(rest, hn::IfThenElseZero(rounds_differently(rest, b), b));
  }
  static HWY_INLINE V floor_divide(V a, V b) {
    const V rest = fmod(a, b);
    return hn::Sub(hn::Round(hn::Div(hn::Sub(a, rest), b)),
                   hn::IfThenElseZero(rounds_differently(rest, b), number(1)));
  }
  static HWY_INLINE V trunc_divide(V a, V b) { return hn::Trunc(hn::Div(a, b)); }
};

/// A polynomial in w = -log(1 - x²) up to 5, and in its root beyond, as Giles (2010) proposed.
HWY_INLINE Vector erfinv(Vector x) {
  const Vector w = hn::Neg(Functions<float>::log(hn::Mul(hn::Sub(all(1), x), hn::Add(all(1), x))));
  const Vector near =
      polynomial(hn::Sub(w, all(2.5F)), -8.9319259e-09F, 2.33359674e-08F, 4.68131347e-07F,
                 -3.46398527e-06F, -4.97241969e-06F, 0.000218349386F, -0.00125272639F,
                 -0.00417739288F, 0.246640279F, 1.50140936F);
  const Vector far = polynomial(hn::Sub(hn::Sqrt(w), all(3)), 0.000129247018F, -0.000319928279F,
                                -7.60562314e-05F, 0.00149722388F, -0.00358781138F, 0.00568267831F,
                                -0.00763913985F, 0.00944574381F, 1.00167507F, 2.83297679F);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(w, all(5)), near, far));
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
