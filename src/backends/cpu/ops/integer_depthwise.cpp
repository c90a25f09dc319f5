// Depthwise convolution of 8-bit codes, by the one GEMM kernel. A task copies a band of the image
// into its cache, with its padding, so that each word holds four vertical taps of one channel.
#include <fmt/format.h>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/integer_result.hpp"
#include "backends/cpu/ops/panels.hpp"
#include "core/graph/dag.hpp"
#include "ops/convolution/window.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// A band has about this many pixels of the result, which make up for the cost of a call.
constexpr std::int64_t band_pixels = 56;

/// A band is [rows of the result][words in a column of the window][columns of the image][channels].
struct IntegerDepthwise {
  Plane plane;
  Operand x;
  Operand filters;
  Panels panels;
  /// A panel of ones, if the filters have zero points.
  Tensor ones;
  IntegerResult result;

  std::int64_t channels = x.shape[1];
  std::int64_t words = ceil_div(plane.vertical.size, codes_in_a_word);
  /// A long row is cut into strips, and short ones are stacked.
  std::int64_t strips = ceil_div(plane.horizontal.output, 2 * band_pixels);
  std::int64_t width = ceil_div(plane.horizontal.output, strips);
  std::int64_t height = std::min(ceil_div(band_pixels, width), plane.vertical.output);
  std::int64_t line =
      (((width - 1) * plane.horizontal.stride) + plane.horizontal.span()) * channels;
  std::vector<std::int64_t> pixel_offsets =
      offsets_of({height, width}, {{words * line, plane.horizontal.stride* channels}});
  std::vector<std::int64_t> tap_offsets =
      offsets_of({plane.horizontal.size, words}, {{plane.horizontal.dilation * channels, line}});

  void operator()(Buffers buffers) const {
    const std::int64_t rows = plane.vertical.output;
    const std::int64_t bands =
        std::min(round_up(ceil_div(rows, height), ceil_div(get_num_threads(), x.shape[0])), rows);
    parallel_parts(x.shape[0] * bands * strips, 1, [&](std::int64_t i, std::int64_t end) {
      for (; i < end; ++i) {
        const std::int64_t left = i % strips * width;
        run_band(buffers, i / strips / bands, part_of(rows, i / strips % bands, bands),
                 {left, std::min(left + width, plane.horizontal.output)});
      }
    });
  }

  void copy_band(Buffers buffers, std::int64_t image, Range rows, Range columns,
                 float* band) const {
    const auto& [down, across] = plane;
    const std::uint8_t zero = result.a_zero(buffers);
    const std::int64_t start = across.position(columns.first, 0) * channels;
    const std::int64_t first = std::clamp<std::int64_t>(-start, 0, line);
    const std::int64_t last = std::clamp((across.input * channels) - start, first, line);
    auto* next = reinterpret_cast<std::uint8_t*>(band);
    std::uint8_t* const outside = next + (height * words * line * codes_in_a_word);
    if (rows.first * down.stride < down.before ||
        down.position(rows.last - 1, down.size - 1) >= down.input)
      std::fill_n(outside, line, zero);
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      for (std::int64_t word = 0; word < words; ++word, next += line * codes_in_a_word) {
        std::array<const std::uint8_t*, codes_in_a_word> sources{};
        for (std::int64_t i = 0; i < codes_in_a_word && first < last; ++i) {
          // A tap beyond the window has a weight of zero, so any codes will do.
          const std::int64_t y =
              down.position(row, std::min((word * codes_in_a_word) + i, down.size - 1));
          sources[i] = y < 0 || y >= down.input
                           ? outside
                           : elements<std::uint8_t>(x, buffers) +
                                 (((image * down.input) + y) * across.input * channels) + start +
                                 first;
        }
        std::fill_n(next, first * codes_in_a_word, zero);
        simd::interleave_codes(sources, next + (first * codes_in_a_word), last - first);
        std::fill(next + (last * codes_in_a_word), next + (line * codes_in_a_word), zero);
      }
    }
  }

  void run_band(Buffers buffers, std::int64_t image, Range rows, Range columns) const {
    const std::int64_t room = height * width * Panels::widest;
    float* const sums =
        thread_floats((2 * room) + (((height * words) + 1) * line) + Panels::widest);
    float* const band = sums + (2 * room);
    copy_band(buffers, image, rows, columns, band);

    const std::int32_t excess = result.a_zero(buffers) - panels.kernel().subtracted;
    const auto terms = static_cast<std::int32_t>(plane.vertical.size * plane.horizontal.size);
    const std::int64_t top =
        (((image * plane.vertical.output) + rows.first) * plane.horizontal.output) + columns.first;
    for (std::int64_t panel = 0; panel < panels.count(); ++panel) {
      const std::int64_t step = panels.padded_columns_in(panel);
      simd::GemmBlock problem{.a = band + panels.first_column(panel),
                              .row_offsets = pixel_offsets.data(),
                              .depth_offsets = tap_offsets.data(),
                              .b = floats(filters, buffers) + panels.offset(panel),
                              .c = sums,
                              .c_step = step,
                              .rows = rows.size() * columns.size(),
                              .b_step = step,
                              .depth = panels.depth(),
                              .columns = step};
      panels.kernel().run(problem);
      if (ones.defined()) {
        problem.b = static_cast<const float*>(ones.data()) + panels.offset(panel);
        problem.c = sums + room;
        panels.kernel().run(problem);
      }
      auto* const totals = reinterpret_cast<std::int32_t*>(sums);
      result.write(buffers,
                   {.first = totals,
                    .step = step,
                    .rows = problem.rows,
                    .columns = panels.columns_in(panel),
                    .a_zero = excess},
                   {totals + room, step, true, excess * terms}, {top, panels.first_column(panel)});
    }
  }
};

}  // namespace

bool claims_integer_depthwise(const Call& call) {
  // A band holds every column that a window spans, so that limits its memory.
  constexpr std::int64_t longest_step = 1 << 10;
  const Tensor& filters = call.input(integer_product::b);
  if (filters.ndim() > 4 || filters.size() / filters.shape(0) > most_integer_terms) return false;
  const WindowAxis across = window_of(call).back();
  return std::max(across.span(), across.stride) <= longest_step;
}

void lower_integer_depthwise(const Call& call, Lowering& lowering) {
  const Plane plane(window_of(call));
  const Order order = channels_last(call.shape(0).size());
  const Tensor& weight = call.input(integer_product::b);
  const std::int64_t words = ceil_div(plane.vertical.size, codes_in_a_word);
  const Panels panels(plane.horizontal.size * words, weight.shape(0), simd::Words::bytes_by_column);
  const auto pack = [&](const Tensor& value) {
    const Tensor columns =
        matrix_transpose(reshape(value, {-1, plane.vertical.size, plane.horizontal.size}));
    return panels.pack_words(pad(columns, {0, (words * codes_in_a_word) - plane.vertical.size}));
  };
  const Operand x = lowering.read(call.input(integer_product::a), DType::uint8, order);
  const Operand filters = lowering.read_packed(
      weight, fmt::format("columns of codes in vectors of {}", panels.kernel().lanes), pack);
  const IntegerResult result(call, lowering, order);
  const UntracedScope eagerly;
  const Tensor ones =
      result.has_filter_zeros() ? pack(full(weight.shape(), 1, {DType::int8, Device()})) : Tensor();
  result.emit(lowering, IntegerDepthwise{plane, x, filters, panels, ones, result}, {x, filters});
}

}  // namespace plait::cpu
