// A transform is a small matrix, applied down the columns of a square and then along its rows. The
// matrices follow from the points at which polynomials are evaluated: 0, pairs ±p, and infinity.
#include "backends/cpu/simd/winograd.hpp"

#include <bit>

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
/// is one over that polynomial's value at its own point. `usual_total` is what a CancellationCheck
/// adds up for random operands, in standard deviations of a sum.
template <int Outputs>
struct Points;

template <>
struct Points<2> {
  static constexpr std::array pairs{1.0F};
  static constexpr std::array weights{0.5F};
  static constexpr float weight_of_zero = -1;
  static constexpr float usual_total = 11;

  static HWY_INLINE Line<4> image(const Line<4>& x) {
    return {hn::Sub(x[2], x[0]), hn::Add(x[2], x[1]), hn::Sub(x[2], x[1]), hn::Sub(x[3], x[1])};
  }
};

template <>
struct Points<4> {
  /// Their product is about 1, which loses less precision than the usual 1 and 2 do.
  static constexpr float p = 0.625F;
  static constexpr float q = 1.5F;
  static constexpr float pp = p * p;
  static constexpr float qq = q * q;
  static constexpr std::array pairs{p, q};
  static constexpr std::array weights{1 / (2 * pp * (pp - qq)), 1 / (2 * qq * (qq - pp))};
  static constexpr float weight_of_zero = 1 / (pp * qq);
  static constexpr float usual_total = 48;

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

/// Transforms one vector of channels. Calls `load(row, column)` for each place of the old square,
/// and `store(row, column, value)` for each of the new.
template <std::size_t In, std::size_t Out, Line<Out> Along(const Line<In>&), class Load,
          class Store>
HWY_INLINE void both_ways(const Load& load, const Store& store) {
  std::array<Line<In>, Out> rows;
  unrolled<In>([&](auto j) HWY_ATTR {
    Line<In> column;
    unrolled<In>([&](auto i) HWY_ATTR { column[i] = load(i, j); });
    const Line<Out> done = Along(column);
    unrolled<Out>([&](auto i) HWY_ATTR { rows[i][j] = done[i]; });
  });
  unrolled<Out>([&](auto i) HWY_ATTR {
    const Line<Out> done = Along(rows[i]);
    unrolled<Out>([&](auto j) HWY_ATTR { store(i, j, done[j]); });
  });
}

template <std::size_t In, std::size_t Out, Line<Out> Along(const Line<In>&)>
HWY_FLATTEN void transform(const Sources& from, const Destinations& to, std::int64_t channels) {
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    both_ways<In, Out, Along>([&](int i, int j) HWY_ATTR { return part.load(from[(i * In) + j]); },
                              [&](int i, int j, Vector value)
                                  HWY_ATTR { part.store(value, to[(i * Out) + j]); });
  });
}

template <int Side>
HWY_FLATTEN void copy_square(const Sources& from, const Destinations& to, std::int64_t channels) {
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    for (int i = 0; i < Side * Side; ++i) part.store(part.load(from[i]), to[i]);
  });
}

/// By chance, two sums are below these fractions of their usual size in one tile of 5,000, and in
/// one filter of 20.
constexpr float severe_fraction = 0x1p-9F;
constexpr float mild_fraction = 0x1p-4F;

/// Compares the sums of a square with the products that they were made from, lane by lane.
template <int Outputs>
class CancellationCheck {
 public:
  /// Written out, since GCC would compile an implicit one for the wrong instruction set.
  HWY_INLINE CancellationCheck() : total_(all(0)), least_{all(infinity), all(infinity)} {}

  /// Cancellation shows at both pairs of points, so the second pair is left out.
  HWY_INLINE Vector product(int row, int column, Vector value) {
    const auto counts = [](int point) { return Outputs == 2 || point < 3 || point > 4; };
    if (counts(row) && counts(column)) total_ = hn::Add(total_, hn::Abs(value));
    return value;
  }

  HWY_INLINE Vector sum(int row, int column, Vector value) {
    total_ = hn::Add(total_, hn::Abs(value));
    Vector& least = least_[(row + column) % 2];
    least = hn::Min(least, hn::Abs(value));
    return value;
  }

  /// The lanes with a sum that is not finite or may be mere noise, or with two below `small`.
  /// `small` is a fraction of the size that these products usually give.
  [[nodiscard]] HWY_INLINE Bits failures(float small) const {
    constexpr float noise = 0x1p-15F;
    const auto reaches = [this](Vector size, float share) HWY_ATTR {
      return hn::Ge(size, times(share / Points<Outputs>::usual_total, total_));
    };
    const auto passes = hn::And(hn::Lt(total_, all(infinity)),
                                hn::And(reaches(hn::Min(least_[0], least_[1]), noise),
                                        reaches(hn::Max(least_[0], least_[1]), small)));
    if (HWY_LIKELY(hn::AllTrue(d, passes))) return 0;
    std::array<std::uint8_t, sizeof(Bits)> bytes{};
    hn::StoreMaskBits(d, hn::Not(passes), bytes.data());
    return std::bit_cast<Bits>(bytes);
  }

 private:
  Vector total_;
  /// The smallest sum on each colour of a chessboard.
  Line<2> least_;
};

template <int Outputs, int Side = Outputs + 2>
HWY_FLATTEN Bits result(const Sources& from, const Destinations& to, std::int64_t channels,
                        Bits wanted, const Finish& finish, const Sources& residuals) {
  const float* const bias = finish.bias;
  const bool has_residual = finish.residual != nullptr;
  const Vector lowest = all(finish.lowest);
  const Vector highest = all(finish.highest);
  Bits failures = 0;
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    CancellationCheck<Outputs> check;
    both_ways<Side, Outputs, moments<Outputs, Outputs>>(
        [&](int i, int j) HWY_ATTR { return check.product(i, j, part.load(from[(i * Side) + j])); },
        [&](int i, int j, Vector value) HWY_ATTR {
          const int place = (i * Outputs) + j;
          value = HWY_LIKELY(contains(wanted, place)) ? check.sum(i, j, value) : all(0);
          if (bias != nullptr) value = hn::Add(value, part.load(bias));
          if (has_residual) value = hn::Add(value, part.load(residuals[place]));
          part.store(at_most(at_least(value, lowest), highest), to[place]);
        });
    failures |= check.failures(severe_fraction) << part.at;
  });
  return failures;
}

template <int Outputs, int Side = Outputs + 2>
HWY_FLATTEN Cancellation filter_gradient(const Sources& from, const Destinations& to,
                                         std::int64_t channels) {
  Cancellation found;
  for_each_vector(channels, [&](auto part) HWY_ATTR {
    CancellationCheck<Outputs> check;
    both_ways<Side, 3, filter_gradient_line<Outputs>>(
        [&](int i, int j) HWY_ATTR { return check.product(i, j, part.load(from[(i * Side) + j])); },
        [&](int i, int j, Vector value)
            HWY_ATTR { part.store(check.sum(i, j, value), to[(i * 3) + j]); });
    found.severe |= check.failures(severe_fraction) << part.at;
    found.mild |= check.failures(mild_fraction) << part.at;
  });
  return found;
}

/// It may overlook a NaN, which CancellationCheck never does.
template <int Outputs, int Side = Outputs + 2>
HWY_FLATTEN Survey survey(const Sources& pixels, std::int64_t channels, float share) {
  Line<std::size_t{Side} * Side> sizes;
  Vector largest = all(0);
  for (int first = 0; first < Side * Side; first += Side) {
    Line<Side> row;
    unrolled<Side>([&](auto j) HWY_ATTR { row[j] = all(0); });
    for_each_vector(channels, [&](auto part) HWY_ATTR {
      unrolled<Side>([&](auto j) HWY_ATTR {
        row[j] = hn::Max(row[j], hn::Abs(part.load(pixels[first + j])));
      });
    });
    unrolled<Side>([&](auto j) HWY_ATTR {
      sizes[first + j] = row[j];
      largest = hn::Max(largest, row[j]);
    });
  }
  const auto exceeds = [&](int pixel, Vector bound)
                           HWY_ATTR { return !hn::AllFalse(d, hn::Gt(sizes[pixel], bound)); };
  const Vector bound = times(share, hn::MaxOfLanes(d, largest));
  // Every window holds one of the four pixels in the middle.
  constexpr int middle = Outputs / 2 * (Side + 1);
  if (exceeds(middle, bound) && exceeds(middle + 1, bound) && exceeds(middle + Side, bound) &&
      exceeds(middle + Side + 1, bound))
    return {};

  Bits large = 0;
  Bits nonzero = 0;
  for (int pixel = 0; pixel < Side * Side; ++pixel) {
    large |= Bits{exceeds(pixel, bound)} << pixel;
    nonzero |= Bits{exceeds(pixel, all(0))} << pixel;
  }
  constexpr Bits first_window = 0b111U | (0b111U << Side) | (0b111U << (2 * Side));
  // An outlier may meet a small weight, so it does not protect even the windows that hold it.
  const bool has_outlier = 2 * std::popcount(large) <= std::popcount(nonzero);
  Survey found;
  for (int place = 0; place < Outputs * Outputs; ++place) {
    const Bits window = first_window << ((place / Outputs * Side) + (place % Outputs));
    if ((nonzero & window) == 0) {
      found.blank |= Bits{1} << place;
    } else if (has_outlier || (large & window) == 0) {
      found.swamped |= Bits{1} << place;
    }
  }
  return found;
}

template <int Outputs, int Side = Outputs + 2>
HWY_FLATTEN void direct(const Sources& pixels, const float* filter, std::int64_t channels,
                        float* sums) {
  // Two rows of sums fill the pipeline, and fit in any set of registers.
  constexpr int count = 2 * Outputs;
  for (int top = 0; top < Outputs; top += 2) {
    Line<count> totals;
    unrolled<count>([&](auto k) HWY_ATTR { totals[k] = all(0); });
    for (int row = 0; row < 3; ++row) {
      const float* const* const line = &pixels[(top + row) * Side];
      for_each_vector(channels, [&](auto part) HWY_ATTR {
        unrolled<3>([&](auto column) HWY_ATTR {
          const Vector weight = part.load(filter + (((row * 3) + column) * channels));
          unrolled<count>([&](auto k) HWY_ATTR {
            const float* const pixel = line[(k / Outputs * Side) + (k % Outputs) + column];
            totals[k] = hn::MulAdd(part.load(pixel), weight, totals[k]);
          });
        });
      });
    }
    unrolled<count>([&](auto k) HWY_ATTR { *sums++ = sum_of(totals[k]); });
  }
}

template <int Outputs, int Side = Outputs + 2>
constexpr WinogradKernel kernel_for{Outputs,
                                    copy_square<Side>,
                                    transform<Side, Side, Points<Outputs>::image>,
                                    transform<3, Side, filter_line<Outputs>>,
                                    result<Outputs>,
                                    transform<Outputs, Side, evaluated<Outputs, Outputs>>,
                                    filter_gradient<Outputs>,
                                    survey<Outputs>,
                                    direct<Outputs>};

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
