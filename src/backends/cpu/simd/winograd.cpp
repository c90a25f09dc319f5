// A transform is a small matrix, applied down the columns of a square and then along its rows. The
// matrices follow from the points at which polynomials are evaluated: 0, pairs ±p, and infinity.
#include "backends/cpu/simd/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

template <std::size_t Size>
using Line = std::array<Vector, Size>;

/// factor · x + y
HWY_INLINE Vector plus(float factor, Vector x, Vector y) { return hn::MulAdd(all(factor), x, y); }
HWY_INLINE Vector times(float factor, Vector x) { return hn::Mul(all(factor), x); }

/// image() has a row for each point: the polynomial whose roots are all the other points. A weight
/// is one over that polynomial's value at its own point.
template <int Outputs>
struct Points;

template <>
struct Points<2> {
  static constexpr std::array pairs{1.0F};
  static constexpr std::array weights{0.5F};
  static constexpr float weight_of_zero = -1;

  static HWY_INLINE Line<4> image(const Line<4>& x) {
    return {hn::Sub(x[2], x[0]), hn::Add(x[2], x[1]), hn::Sub(x[2], x[1]), hn::Sub(x[3], x[1])};
  }
};

template <>
struct Points<4> {
  /// Their product is about 1, which loses fewer digits than the usual 1 and 2 do.
  static constexpr float p = 0.625F;
  static constexpr float q = 1.5F;
  static constexpr float pp = p * p;
  static constexpr float qq = q * q;
  static constexpr std::array pairs{p, q};
  static constexpr std::array weights{1 / (2 * pp * (pp - qq)), 1 / (2 * qq * (qq - pp))};
  static constexpr float weight_of_zero = 1 / (pp * qq);

  static HWY_INLINE Line<6> image(const Line<6>& x) {
    const Vector even_p = plus(-qq, x[2], x[4]);
    const Vector odd_p = plus(-qq, x[1], x[3]);
    const Vector even_q = plus(-pp, x[2], x[4]);
    const Vector odd_q = plus(-pp, x[1], x[3]);
    return {plus(pp * qq, x[0], plus(-pp - qq, x[2], x[4])),
            plus(p, odd_p, even_p),
            plus(-p, odd_p, even_p),
            plus(q, odd_q, even_q),
            plus(-q, odd_q, even_q),
            plus(pp * qq, x[1], plus(-pp - qq, x[3], x[5]))};
  }
};

/// The values of a polynomial at all points. At infinity that is its highest coefficient.
template <int Outputs, std::size_t Size>
HWY_INLINE Line<Outputs + 2> evaluated(const Line<Size>& coefficients) {
  Line<Outputs + 2> values;
  values.front() = coefficients.front();
  values.back() = coefficients.back();
  unrolled<Outputs / 2>([&](auto pair) HWY_ATTR {
    const float p = Points<Outputs>::pairs[pair];
    Line<2> halves{coefficients[0], coefficients[1]};
    unrolled<Size - 2>([&](auto i)
                           HWY_ATTR { halves[i] = plus(p * p, coefficients[i + 2], halves[i]); });
    values[1 + (2 * pair)] = plus(p, halves[1], halves[0]);
    values[2 + (2 * pair)] = plus(-p, halves[1], halves[0]);
  });
  return values;
}

/// The transpose of evaluated(): the values, summed by each power of their points.
template <int Outputs, std::size_t Size>
HWY_INLINE Line<Size> moments(const Line<Outputs + 2>& values) {
  Line<Size> sums;
  sums.fill(all(0));
  sums.front() = values.front();
  sums.back() = values.back();
  unrolled<Outputs / 2>([&](auto pair) HWY_ATTR {
    const Vector above = values[1 + (2 * pair)];
    const Vector below = values[2 + (2 * pair)];
    const Line<2> halves{hn::Add(above, below), hn::Sub(above, below)};
    float power = 1;
    unrolled<Size>([&](auto i) HWY_ATTR {
      sums[i] = plus(power, halves[i % 2], sums[i]);
      power *= Points<Outputs>::pairs[pair];
    });
  });
  return sums;
}

template <int Outputs>
HWY_INLINE Line<Outputs + 2> weighted(Line<Outputs + 2> values) {
  values.front() = times(Points<Outputs>::weight_of_zero, values.front());
  unrolled<Outputs>([&](auto i) HWY_ATTR {
    values[i + 1] = times(Points<Outputs>::weights[i / 2], values[i + 1]);
  });
  return values;
}

template <int Outputs>
HWY_INLINE Line<Outputs + 2> filter_line(const Line<3>& taps) {
  return weighted<Outputs>(evaluated<Outputs>(taps));
}

template <int Outputs>
HWY_INLINE Line<3> filter_gradient_line(const Line<Outputs + 2>& values) {
  return moments<Outputs, 3>(weighted<Outputs>(values));
}

/// Calls `store(part, place, value)` for each place of the new square.
template <std::size_t In, std::size_t Out, Line<Out> Along(const Line<In>&), class Store>
HWY_INLINE void both_ways(const Sources& from, std::int64_t channels, const Store& store) {
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    std::array<Line<In>, Out> rows;
    unrolled<In>([&](auto j) HWY_ATTR {
      Line<In> column;
      unrolled<In>([&](auto i) HWY_ATTR { column[i] = part.load(from[(i * In) + j]); });
      const Line<Out> done = Along(column);
      unrolled<Out>([&](auto i) HWY_ATTR { rows[i][j] = done[i]; });
    });
    unrolled<Out>([&](auto i) HWY_ATTR {
      const Line<Out> done = Along(rows[i]);
      unrolled<Out>([&](auto j) HWY_ATTR { store(part, (i * Out) + j, done[j]); });
    });
  });
}

template <std::size_t In, std::size_t Out, Line<Out> Along(const Line<In>&)>
HWY_FLATTEN void transform(const Sources& from, const Destinations& to, std::int64_t channels) {
  both_ways<In, Out, Along>(from, channels,
                            [&](auto part, std::size_t place, Vector value)
                                HWY_ATTR { part.store(value, to[place]); });
}

template <int Outputs>
HWY_FLATTEN void result(const Sources& from, const Destinations& to, std::int64_t channels,
                        const Finish& finish, const Sources& residuals) {
  const float* const bias = finish.bias;
  const bool has_residual = finish.residual != nullptr;
  const Vector lowest = all(finish.lowest);
  const Vector highest = all(finish.highest);
  both_ways<Outputs + 2, Outputs, moments<Outputs, Outputs>>(
      from, channels, [&](auto part, std::size_t place, Vector value) HWY_ATTR {
        if (bias != nullptr) value = hn::Add(value, part.load(bias));
        if (has_residual) value = hn::Add(value, part.load(residuals[place]));
        part.store(at_most(at_least(value, lowest), highest), to[place]);
      });
}

template <int Outputs, int Side = Outputs + 2>
constexpr WinogradKernel kernel_for{Outputs,
                                    transform<Side, Side, Points<Outputs>::image>,
                                    transform<3, Side, filter_line<Outputs>>,
                                    result<Outputs>,
                                    transform<Outputs, Side, evaluated<Outputs, Outputs>>,
                                    transform<Side, 3, filter_gradient_line<Outputs>>};

WinogradKernel describe(int outputs) { return outputs == 2 ? kernel_for<2> : kernel_for<4>; }

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(describe);

WinogradKernel winograd_kernel(int outputs) { return HWY_DYNAMIC_DISPATCH(describe)(outputs); }

}  // namespace plait::cpu::simd
#endif
