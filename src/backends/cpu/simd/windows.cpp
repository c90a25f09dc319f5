#include "backends/cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// The lines of the image that one row of the result reads.
struct Lines {
  Lines(const Windows& w, std::int64_t index)
      : plane(w.deep.output == 1 ? 0 : index / w.vertical.output),
        row(index - (plane * w.vertical.output)),
        planes(w.deep.taps(plane)),
        rows(w.vertical.taps(row)) {}

  /// Calls `visit` with the first pixel and the first tap of each.
  template <class Visit>
  HWY_INLINE void for_each(const Windows& w, const Visit& visit) const {
    for (std::int64_t k = planes.first; k < planes.last; ++k) {
      const std::int64_t top = w.deep.position(plane, k) * w.vertical.input;
      for (std::int64_t i = rows.first; i < rows.last; ++i) {
        visit((top + w.vertical.position(row, i)) * w.horizontal.input,
              ((k * w.vertical.size) + i) * w.horizontal.size);
      }
    }
  }

  std::int64_t plane;
  std::int64_t row;
  WindowAxis::Taps planes;
  WindowAxis::Taps rows;
};

/// Neighbouring windows that are cut off alike by the edges of the image.
struct Run {
  const Windows& windows;
  const Lines& lines;
  /// The first column of the first window that lies inside, and its tap.
  std::int64_t left;
  std::int64_t first_tap;
  float* y;
  std::int64_t width;
  /// What a mean is divided by.
  float count;
};

/// Applies the epilogue to the first `count` pixels, and stores them.
template <std::size_t Pixels, class Part>
HWY_INLINE void store_pixels(const Windows& w, const std::array<Vector, Pixels>& totals,
                             std::int64_t count, Part part, float* y) {
  // Adding -0 changes nothing, not even the sign of a zero.
  const Vector bias = w.finish.bias != nullptr ? part.load(w.finish.bias) : all(-0.0F);
  const Vector lowest = all(w.finish.lowest);
  const Vector highest = all(w.finish.highest);
  const std::int64_t step = w.y_step;
  unrolled<Pixels>([&](auto p) HWY_ATTR {
    if (p < count)
      part.store(at_most(at_least(hn::Add(totals[p], bias), lowest), highest), y + (p * step));
  });
}

/// `Pixels` windows share each load of a weight, and with `Vectors` make enough sums to fill the
/// pipeline.
template <WindowKind Kind, int Pixels, int Vectors, class Part>
HWY_INLINE void slide_block(const Run& run, Part part) {
  const Windows& w = run.windows;
  const std::int64_t channels = w.channels;
  const std::int64_t pixel_step = w.horizontal.stride * w.x_step;
  const std::int64_t column_step = w.horizontal.dilation * w.x_step;

  std::array<std::array<Vector, Pixels>, Vectors> totals;
  unrolled<Vectors>([&](auto v) HWY_ATTR {
    unrolled<Pixels>(
        [&](auto p) HWY_ATTR { totals[v][p] = all(Kind == WindowKind::maximum ? -infinity : 0); });
  });
  run.lines.for_each(w, [&](std::int64_t line, std::int64_t line_tap) HWY_ATTR {
    const float* x = w.x + ((line + run.left) * w.x_step);
    std::int64_t tap = (line_tap + run.first_tap) * channels;
    for (std::int64_t j = 0; j < run.width; ++j, x += column_step, tap += channels) {
      unrolled<Vectors>([&](auto v) HWY_ATTR {
        const Vector weight =
            Kind == WindowKind::weighted ? part.load(w.weights + tap + (v * lanes)) : all(1);
        unrolled<Pixels>([&](auto p) HWY_ATTR {
          const Vector value = part.load(x + (p * pixel_step) + (v * lanes));
          Vector& total = totals[v][p];
          total = Kind == WindowKind::maximum ? maximum(total, value)
                                              : hn::MulAdd(value, weight, total);
        });
      });
    }
  });
  unrolled<Vectors>([&](auto v) HWY_ATTR {
    if constexpr (Kind == WindowKind::mean)
      unrolled<Pixels>([&](auto p)
                           HWY_ATTR { totals[v][p] = hn::Div(totals[v][p], all(run.count)); });
    Part own = part;
    own.at += v * lanes;
    store_pixels(w, totals[v], Pixels, own, run.y);
  });
}

template <WindowKind Kind, int Pixels, int Vectors>
HWY_NOINLINE HWY_FLATTEN void slide_run(const Run& run) {
  const std::int64_t channels = run.windows.channels;
  std::int64_t at = 0;
  for (; at + (Vectors * lanes) <= channels; at += Vectors * lanes)
    slide_block<Kind, Pixels, Vectors>(run, Whole{at});
  for_each_vector(channels - at, [&](auto part) HWY_ATTR {
    part.at += at;
    slide_block<Kind, Pixels, 1>(run, part);
  });
}

template <WindowKind Kind>
void slide_row(const Windows& w, std::int64_t row) {
  constexpr int pixels = 4;
  const WindowAxis& across = w.horizontal;
  const Lines lines(w, row);
  const bool padded = w.kind == WindowKind::mean_with_padding;
  const std::int64_t line_count =
      w.deep.taps(lines.plane, padded).count() * w.vertical.taps(lines.row, padded).count();
  for (std::int64_t column = 0; column < across.output;) {
    const WindowAxis::Taps columns = across.taps(column);
    const Run run{
        w,
        lines,
        across.position(column, columns.first),
        columns.first,
        w.y + (((row * across.output) + column) * w.y_step),
        columns.count(),
        static_cast<float>(line_count) * static_cast<float>(across.taps(column, padded).count())};
    const std::int64_t last = column + pixels - 1;
    if (last < across.output && columns.count() == across.size &&
        across.position(last, across.size - 1) < across.input) {
      slide_run<Kind, pixels, 2>(run);
      column += pixels;
    } else {
      slide_run<Kind, 1, 4>(run);
      ++column;
    }
  }
}

/// A depthwise convolution of a known width. A strip of windows loads each pixel once, and adds it
/// to all the windows that hold it. They are neighbours, or with dilation that far apart.
template <int Size, int Stride, bool IsDilated = false>
HWY_FLATTEN void convolve_row(const Windows& windows, std::int64_t row) {
  // With a row of 7 weights and a pixel, their sums fill 16 registers.
  constexpr int strip = 8;
  Windows w = windows;
  const Lines lines(w, row);
  const std::int64_t width = w.horizontal.input;
  const std::int64_t outputs = w.horizontal.output;
  const std::int64_t gap = IsDilated ? w.horizontal.dilation : 1;
  w.y_step *= gap;
  const auto convolve_strip = [&](std::int64_t column) HWY_ATTR {
    const std::int64_t left = w.horizontal.position(column, 0);
    const std::int64_t count = ceil_div(outputs - column, gap);
    for_each_vector(w.channels, [&](auto part) HWY_ATTR {
      std::array<Vector, strip> totals;
      unrolled<strip>([&](auto p) HWY_ATTR { totals[p] = all(0); });
      lines.for_each(w, [&](std::int64_t line, std::int64_t line_tap) HWY_ATTR {
        std::array<Vector, Size> weights;
        unrolled<Size>([&](auto tap) HWY_ATTR {
          weights[tap] = part.load(w.weights + ((line_tap + tap) * w.channels));
        });
        std::int64_t at = (line + left) * w.x_step;
        unrolled<((strip - 1) * Stride) + Size>([&](auto j) HWY_ATTR {
          if (HWY_LIKELY(static_cast<std::uint64_t>(left + (j * gap)) < width)) {
            const Vector pixel = part.load(w.x + at);
            unrolled<strip>([&](auto p) HWY_ATTR {
              constexpr int tap = decltype(j)::value - (decltype(p)::value * Stride);
              if constexpr (tap >= 0 && tap < Size)
                totals[p] = hn::MulAdd(pixel, weights[tap], totals[p]);
            });
          }
          at += gap * w.x_step;
        });
      });
      store_pixels(w, totals, count, part, w.y + (((row * outputs) + column) * windows.y_step));
    });
  };
  for (std::int64_t first = 0; first < outputs; first += strip * gap) {
    for (std::int64_t column = first; column < std::min(first + gap, outputs); ++column)
      convolve_strip(column);
  }
}

auto* convolution_for(const WindowAxis& axis) {
  const auto is = [&](int size, int stride) {
    return axis.size == size && axis.stride == stride && axis.dilation == 1;
  };
  if (is(3, 1)) return convolve_row<3, 1>;
  if (is(3, 2)) return convolve_row<3, 2>;
  if (is(5, 1)) return convolve_row<5, 1>;
  if (is(5, 2)) return convolve_row<5, 2>;
  if (is(7, 1)) return convolve_row<7, 1>;
  if (axis.size == 3 && axis.stride == 1) return convolve_row<3, 1, true>;
  if (axis.size == 5 && axis.stride == 1) return convolve_row<5, 1, true>;
  return slide_row<WindowKind::weighted>;
}

void slide(const Windows& windows, std::int64_t row) {
  auto* kernel = slide_row<WindowKind::mean>;
  if (windows.kind == WindowKind::weighted) kernel = convolution_for(windows.horizontal);
  if (windows.kind == WindowKind::maximum) kernel = slide_row<WindowKind::maximum>;
  kernel(windows, row);
}

HWY_FLATTEN void correlate(const Windows& w, std::int64_t row, float* sums) {
  // Independent sums hide the latency of each step.
  constexpr int ways = 4;
  const WindowAxis& across = w.horizontal;
  const float* const dy = w.y + (row * across.output * w.y_step);
  Lines(w, row).for_each(w, [&](std::int64_t line, std::int64_t line_tap) HWY_ATTR {
    for (std::int64_t tap = 0; tap < across.size; ++tap) {
      // The outputs for which this tap lies inside.
      const std::int64_t start = across.position(0, tap);
      const std::int64_t first = start < 0 ? ceil_div(-start, across.stride) : 0;
      const std::int64_t last = std::min(
          ceil_div(std::max<std::int64_t>(across.input - start, 0), across.stride), across.output);
      float* const own = sums + ((line_tap + tap) * w.channels);
      for_each_vector(w.channels, [&](auto part) HWY_ATTR {
        std::array<Vector, ways> totals{all(0), all(0), all(0), all(0)};
        const auto add = [&](std::int64_t i, Vector& total) HWY_ATTR {
          total = hn::MulAdd(part.load(w.x + ((line + start + (i * across.stride)) * w.x_step)),
                             part.load(dy + (i * w.y_step)), total);
        };
        std::int64_t i = first;
        for (; i + ways <= last; i += ways)
          unrolled<ways>([&](auto k) HWY_ATTR { add(i + k, totals[k]); });
        for (; i < last; ++i) add(i, totals[0]);
        part.store(hn::Add(part.load(own),
                           hn::Add(hn::Add(totals[0], totals[1]), hn::Add(totals[2], totals[3]))),
                   own);
      });
    }
  });
}

HWY_FLATTEN void spread(const Windows& w, float* dx) {
  const float* dy = w.y;
  for (std::int64_t row = 0; row < w.vertical.output; ++row) {
    for (std::int64_t column = 0; column < w.horizontal.output; ++column, dy += w.channels) {
      const WindowAxis::Taps rows = w.vertical.taps(row);
      const WindowAxis::Taps columns = w.horizontal.taps(column);
      const auto each_tap = [&](const auto& visit) HWY_ATTR {
        for (std::int64_t i = rows.first; i < rows.last; ++i) {
          const std::int64_t line = w.vertical.position(row, i) * w.horizontal.input;
          for (std::int64_t j = columns.first; j < columns.last; ++j)
            visit((line + w.horizontal.position(column, j)) * w.channels);
        }
      };
      for_each_vector(w.channels, [&](auto part) HWY_ATTR {
        Vector largest = all(-infinity);
        each_tap([&](std::int64_t at)
                     HWY_ATTR { largest = maximum(largest, part.load(w.x + at)); });
        Vector left = part.load(dy);
        each_tap([&](std::int64_t at) HWY_ATTR {
          const Vector value = part.load(w.x + at);
          const auto wins = hn::Or(hn::Eq(value, largest), hn::Not(hn::Eq(value, value)));
          part.store(hn::Add(part.load(dx + at), hn::IfThenElseZero(wins, left)), dx + at);
          left = hn::IfThenZeroElse(wins, left);
        });
      });
    }
  }
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(slide);
HWY_EXPORT(correlate);
HWY_EXPORT(spread);

void add_weight_gradient(const Windows& windows, std::int64_t row, float* sums) {
  HWY_DYNAMIC_DISPATCH(correlate)(windows, row, sums);
}

void spread_to_maxima(const Windows& windows, float* dx) {
  HWY_DYNAMIC_DISPATCH(spread)(windows, dx);
}

void slide_windows(const Windows& windows, std::int64_t row) {
  HWY_DYNAMIC_DISPATCH(slide)(windows, row);
}

}  // namespace plait::cpu::simd
#endif
