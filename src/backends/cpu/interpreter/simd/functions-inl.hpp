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
  static HWY_INLINE V trunc_divide(V a, V b) {
    const V quotient = hn::Div(a, b);
    return only(below(quotient, large), hn::CopySign(hn::Trunc(quotient), quotient));
  }

  /// The coefficient of the highest power comes first.
  static HWY_INLINE V horner(V x, double highest, auto... rest) {
    V y = number(highest);
    ((y = hn::MulAdd(y, x, number(rest))), ...);
    return y;
  }
  /// In doubles, for x ≥ 0: a Chebyshev fit of what is left beside exp(-x²) / (x + 3), up to 27.
  static HWY_INLINE V erfc_of_positive(V x) {
    const V within = at_most(x, number(28));
    const V share = hn::Div(number(3), hn::Add(within, number(3)));
    const V fitted = horner(
        hn::NegMulAdd(share, number(2), number(1)), -5.465161826892899e-10, -2.153010719980899e-09,
        8.324409222917515e-10, 1.634210590555776e-08, 1.3397296311787316e-08,
        -7.781268353141113e-08, -1.342235623905395e-07, 3.332187876352999e-07, 9.20831815363962e-07,
        -1.5832785981908185e-06, -5.823189540258242e-06, 1.0132799858393907e-05,
        3.58537567553082e-05, -9.225929947746642e-05, -0.00018276988771467035,
        0.0010113540025962042, -0.0004041388764543567, -0.008942411541641724, 0.03984258709579048,
        -0.1034890873001846, 0.19674278570136688, -0.2944648177232946, 0.3580023023627799);
    return hn::Mul(hn::Mul(fitted, share), exp(hn::Neg(hn::Mul(within, within))));
  }
  /// In doubles, for |x| ≤ 1/2.
  static HWY_INLINE V erf_of_small(V x) {
    return hn::Mul(x, horner(hn::Mul(x, x), 1.4725865480556744e-06, -1.4845849259707869e-05,
                             0.00012053335124353741, -0.0008548297753674966, 0.00522397737302147,
                             -0.026866170632887928, 0.11283791670925353, -0.37612638903183476,
                             1.1283791670955126));
  }
  static HWY_INLINE V erf(V x) {
    return hn::IfThenElse(below(x, 0.5), erf_of_small(x),
                          hn::CopySign(hn::Sub(number(1), erfc_of_positive(hn::Abs(x))), x));
  }
  static HWY_INLINE V gelu(V x) {
    const V tail = hn::Mul(number(0.5),
                           erfc_of_positive(hn::Mul(hn::Abs(x), number(1 / std::numbers::sqrt2))));
    return hn::Mul(x, hn::IfThenElse(hn::Lt(x, number(0)), tail, hn::Sub(number(1), tail)));
  }
  static HWY_INLINE V gelu_tanh(V x) {
    constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return hn::Mul(x, sigmoid(hn::Mul(x, horner(hn::Mul(x, x), 0.044715 * slope, slope))));
  }
  static HWY_INLINE V hardswish(V x) {
    return hn::Div(hn::Mul(x, at_most(at_least(hn::Add(x, number(3)), number(0)), number(6))),
                   number(6));
  }

  /// A polynomial in w = -log(1 - x²) up to 5, and in its root up to 16, as Giles (2010) proposed.
  /// Doubles then take a step of Halley's method.
  static HWY_INLINE V erfinv(V x) {
    const V size = hn::Abs(x);
    const V w = hn::Neg(log(hn::Mul(hn::Sub(number(1), x), hn::Add(number(1), x))));
    const V near = horner(hn::Sub(w, number(2.5)), -8.9319259e-09, 2.33359674e-08, 4.68131347e-07,
                          -3.46398527e-06, -4.97241969e-06, 0.000218349386, -0.00125272639,
                          -0.00417739288, 0.246640279, 1.50140936);
    const V far = horner(hn::Sub(hn::Sqrt(w), number(3)), 0.000129247018, -0.000319928279,
                         -7.60562314e-05, 0.00149722388, -0.00358781138, 0.00568267831,
                         -0.00763913985, 0.00944574381, 1.00167507, 2.83297679);
    V y = hn::Mul(size, hn::IfThenElse(hn::Lt(w, number(5)), near, far));
    if constexpr (!is_float) {
      const V excess = hn::IfThenElse(below(y, 0.5), hn::Sub(erf_of_small(y), size),
                                      hn::Sub(hn::Sub(number(1), size), erfc_of_positive(y)));
      const V step =
          hn::Mul(hn::Mul(excess, number(0.5 / std::numbers::inv_sqrtpi)), exp(hn::Mul(y, y)));
      y = hn::Sub(y, hn::Div(step, hn::MulAdd(y, step, number(1))));
    }
    return only(below(w, 16), hn::CopySign(y, x));
  }
};

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
