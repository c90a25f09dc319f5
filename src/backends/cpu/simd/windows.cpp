#include "backends/cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Neighbouring windows that are cut off alike by the edges of the image. Steps are in floats.
struct Run {
  const Windows& windows;
  /// The first element of the first window that lies inside, and its weight's place.
  const float* x;
  std::int64_t weight_offset;
  float* y;
  std::int64_t height;
  std::int64_t width;
  float share;
};

/// `Pixels` windows share each load of a weight, and with `Vectors` make enough sums to fill the
/// pipeline.
template <WindowKind Kind, int Pixels, int Vectors, class Part>
HWY_INLINE void slide_block(const Run& run, Part part) {
  const Windows& w = run.windows;
  const std::int64_t channels = w.channels;
  const std::int64_t pixel_step = w.horizontal.stride * channels;
  const std::int64_t column_step = w.horizontal.dilation * channels;
  const std::int64_t row_step = w.vertical.dilation * w.horizontal.input * channels;

  std::array<std::array<Vector, Pixels>, Vectors> totals;
  unrolled<Vectors>([&](auto v) HWY_ATTR {
    unrolled<Pixels>(
        [&](auto p) HWY_ATTR { totals[v][p] = all(Kind == WindowKind::maximum ? -infinity : 0); });
  });
  for (std::int64_t i = 0; i < run.height; ++i) {
    const float* x = run.x + (i * row_step);
    std::int64_t tap = run.weight_offset + (i * w.horizontal.size * channels);
    for (std::int64_t j = 0; j < run.width; ++j, x += column_step, tap += channels) {
      unrolled<Vectors>([&](auto v) HWY_ATTR {
        const Vector weight = Kind == WindowKind::weighted
                                  ? part.load(w.weights + tap + (v * lanes))
                                  : all(run.share);
        unrolled<Pixels>([&](auto p) HWY_ATTR {
          const Vector value = part.load(x + (p * pixel_step) + (v * lanes));
          Vector& total = totals[v][p];
          total = Kind == WindowKind::maximum ? maximum(total, value)
                                              : hn::MulAdd(value, weight, total);
        });
      });
    }
  }
  const Vector lowest = all(w.lowest);
  const Vector highest = all(w.highest);
  unrolled<Vectors>([&](auto v) HWY_ATTR {
    const Vector bias = w.bias != nullptr ? part.load(w.bias + (v * lanes)) : all(0);
    unrolled<Pixels>([&](auto p) HWY_ATTR {
      part.store(at_most(at_least(hn::Add(totals[v][p], bias), lowest), highest),
                 run.y + (p * channels) + (v * lanes));
    });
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
  const WindowAxis& down = w.vertical;
  const WindowAxis& across = w.horizontal;
  const WindowAxis::Taps rows = down.taps(row);
  const std::int64_t top = down.position(row, rows.first);
  for (std::int64_t column = 0; column < across.output;) {
    const WindowAxis::Taps columns = across.taps(column);
    const std::int64_t left = across.position(column, columns.first);
    const bool padded = w.kind == WindowKind::mean_with_padding;
    const std::int64_t count =
        padded ? down.taps(row, true).count() * across.taps(column, true).count()
               : rows.count() * columns.count();
    const Run run{w,
                  w.x + (((top * across.input) + left) * w.channels),
                  ((rows.first * across.size) + columns.first) * w.channels,
                  w.y + (((row * across.output) + column) * w.channels),
                  rows.count(),
                  columns.count(),
                  Kind == WindowKind::mean ? 1 / static_cast<float>(count) : 1};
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

void slide(const Windows& windows, std::int64_t row) {
  auto* kernel = slide_row<WindowKind::mean>;
  if (windows.kind == WindowKind::weighted) kernel = slide_row<WindowKind::weighted>;
  if (windows.kind == WindowKind::maximum) kernel = slide_row<WindowKind::maximum>;
  kernel(windows, row);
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
HWY_EXPORT(spread);

void spread_to_maxima(const Windows& windows, float* dx) {
  HWY_DYNAMIC_DISPATCH(spread)(windows, dx);
}

void slide_windows(const Windows& windows, std::int64_t row) {
  HWY_DYNAMIC_DISPATCH(slide)(windows, row);
}

}  // namespace plait::cpu::simd
#endif
