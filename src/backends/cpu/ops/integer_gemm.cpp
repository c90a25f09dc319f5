// Matmul and convolution of 8-bit codes, by the one GEMM kernel. Each of its words holds four
// channels. The kernel multiplies the codes as they are, and the zero points are corrected for
// afterwards:
//
//     Σ (a - a_zero) · (b - b_zero) = Σ a · b - a_zero · Σ b - b_zero · Σ (a - a_zero)
#include <fmt/format.h>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/gemm.hpp"
#include "backends/cpu/ops/integer_result.hpp"
#include "backends/cpu/target.hpp"
#include "compiler/lowering/kernel_builder.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// Emits a launch that makes a word of each pixel of `x`, which has up to four dense planes.
void interleave_planes(const Operand& x, const Operand& words, Lowering& lowering) {
  const std::int64_t channels = x.shape[1];
  const std::int64_t pixels = element_count(x.shape) / x.shape[0] / channels;
  const auto run = [=](Buffers buffers) {
    constexpr std::int64_t pixels_in_a_task = 8 << 10;
    static constexpr std::array<std::uint8_t, pixels_in_a_task> zeros{};
    const std::int64_t parts = round_up(ceil_div(pixels, pixels_in_a_task), 2);
    parallel_for(x.shape[0] * parts, [&](std::int64_t task) {
      const std::int64_t image = task / parts;
      const Range own = part_of(pixels, task % parts, parts);
      std::array<const std::uint8_t*, codes_in_a_word> planes{};
      for (std::int64_t i = 0; i < codes_in_a_word; ++i) {
        planes[i] = i < channels ? elements<std::uint8_t>(x, buffers) +
                                       (((image * channels) + i) * pixels) + own.first
                                 : zeros.data();
      }
      simd::interleave_codes(planes,
                             elements<std::uint8_t>(words, buffers) +
                                 (((image * pixels) + own.first) * codes_in_a_word),
                             own.size());
    });
  };
  lowering.emit(launch(run), {x}, {words}, "copy");
}

/// Emits launches that copy `x` to `longer`, which is dense in `order`, and fill the rest with
/// zeros.
void copy_with_zeros(const Operand& x, const Operand& longer, const Order& order,
                     Lowering& lowering) {
  KernelBuilder fill(longer.shape);
  fill.store(fill.constant(0, x.dtype), longer);
  lowering.emit(target().compile(fill.finish(order)), {}, {longer}, "fill");
  // The longest runs are those of the source.
  KernelBuilder copy(x.shape);
  copy.store(copy.load(x, x.dtype), {longer.buffer, x.dtype, x.shape, longer.layout});
  lowering.emit(target().compile(copy.finish(order_of(x.shape, x.layout.strides))), {x, longer},
                {longer}, "copy");
}

/// `x` dense in `order`, as words. Zeros fill the last word of each pixel.
Operand read_code_words(const Tensor& x, const Order& order, Lowering& lowering) {
  Shape shape = x.shape();
  std::int64_t& channels = shape[order.back()];
  Operand codes;
  if (channels % codes_in_a_word == 0) {
    codes = lowering.read(x, x.dtype(), order);
  } else {
    const Operand source = lowering.read(x);
    channels = round_up(channels, codes_in_a_word);
    codes = lowering.scratch(shape, x.dtype());
    codes.layout.strides = dense_strides(shape, order);
    const bool is_planar = channels == codes_in_a_word && order.back() == 1 &&
                           same_strides(x.shape(), source.layout.strides, dense_strides(x.shape()));
    is_planar ? interleave_planes(source, codes, lowering)
              : copy_with_zeros(source, codes, order, lowering);
  }
  channels /= codes_in_a_word;
  return {codes.buffer, real, shape, {dense_strides(shape, order)}};
}

/// `filters` have their channels on axis 1. The result has them last, in whole words.
Tensor filter_words(const Tensor& filters) {
  const std::int64_t missing = round_up(filters.shape(1), codes_in_a_word) - filters.shape(1);
  const Order order = channels_last(filters.ndim());
  const Tensor last = permute_dims(filters, Shape(order.begin(), order.end()));
  return missing > 0 ? pad(last, {0, missing}) : last;
}

/// The filters of this shape, from the panels of their filter_words().
Tensor unpacked_filters(const Tensor& packed, const Panels& panels, const Shape& shape) {
  const std::size_t rank = shape.size();
  Shape padded = arranged_by(shape, channels_last(rank));
  padded.back() = round_up(padded.back(), codes_in_a_word);
  const Tensor last =
      slice(panels.unpack_words(packed, padded, DType::int8), 0, shape[1], {.axes = -1});
  return permute_dims(
      last, join_shapes({{0, std::ssize(shape) - 1}, axes_between(1, std::ssize(shape) - 1)}));
}

struct IntegerGemm {
  Gemm gemm;
  /// If the filters have zero points: a filter of ones, and each row's sum of codes in each item.
  Tensor ones;
  Operand input_sums;
  std::int32_t terms;
  IntegerResult result;

  void operator()(Buffers buffers) const {
    if (ones.defined()) sum_inputs(buffers);
    for_each_block(gemm, [&](const Gemm::Block& block) { run_block(buffers, block); });
  }

  /// This many sums stay in the first-level cache until they are finished.
  static constexpr std::int64_t most_sums = 72 * Panels::widest;

  /// This thread's room for sums. The codes of the padding follow it.
  [[nodiscard]] float* prepared_room(Buffers buffers) const {
    float* const room = thread_floats(most_sums + std::ssize(gemm.zeros));
    std::fill_n(reinterpret_cast<std::uint8_t*>(room + most_sums),
                codes_in_a_word * gemm.zeros.size(), result.a_zero(buffers));
    return room;
  }

  /// The problem for some rows, without `b` and `c`.
  [[nodiscard]] simd::GemmBlock rows_of(Buffers buffers, const Gemm::Item& item, Range rows,
                                        const float* room) const {
    return {.a = floats(gemm.a, buffers) + item.a_offset,
            .row_offsets = &gemm.row_offsets[rows.first],
            .depth_offsets = gemm.depth_offsets.data(),
            .rows = rows.size(),
            .depth = gemm.panels.depth(),
            .padding = {gemm.outside.empty() ? nullptr : &gemm.outside[rows.first],
                        std::ssize(gemm.zeros), room + most_sums}};
  }

  void sum_inputs(Buffers buffers) const {
    const std::int64_t rows = std::ssize(gemm.row_offsets);
    parallel_ranges(rows, terms, [&](std::int64_t first, std::int64_t last) {
      const float* const room = prepared_room(buffers);
      for (const Gemm::Item& item : gemm.items) {
        simd::GemmBlock problem = rows_of(buffers, item, {first, last}, room);
        problem.b = static_cast<const float*>(ones.data());
        problem.b_step = gemm.panels.kernel().lanes;
        problem.c = floats(input_sums, buffers) + (item.b_matrix * rows) + first;
        problem.c_step = problem.columns = 1;
        gemm.panels.kernel().run(problem);
      }
    });
  }

  void run_block(Buffers buffers, const Gemm::Block& block) const {
    const auto& [item, first_row, all_rows, panel] = block;
    const Panels& panels = gemm.panels;
    const std::int32_t excess = result.a_zero(buffers) - panels.kernel().subtracted;
    float* const room = prepared_room(buffers);
    const std::int64_t width = panels.padded_columns_in(panel);
    const std::int64_t tile = panels.kernel().tile_rows;
    const std::int64_t height =
        round_up(ceil_div(all_rows, ceil_div(all_rows, most_sums / width / tile * tile)), tile);
    for (std::int64_t row = first_row; row < first_row + all_rows; row += height) {
      simd::GemmBlock problem =
          rows_of(buffers, item, {row, std::min(row + height, first_row + all_rows)}, room);
      problem.b = floats(gemm.b, buffers) + (item.b_matrix * panels.size()) + panels.offset(panel);
      problem.c = room;
      problem.b_step = problem.c_step = problem.columns = width;
      panels.kernel().run(problem);
      simd::InputSums inputs{.step = 1, .neutral = excess * terms};
      if (ones.defined())
        inputs.first = elements<std::int32_t>(input_sums, buffers) +
                       (item.b_matrix * std::ssize(gemm.row_offsets)) + row;
      result.write(buffers,
                   {.first = reinterpret_cast<std::int32_t*>(room),
                    .step = problem.c_step,
                    .rows = problem.rows,
                    .columns = panels.columns_in(panel),
                    .a_zero = excess},
                   inputs, {item.first_row + row, item.first_column + panels.first_column(panel)});
    }
  }
};

}  // namespace

bool claims_integer_gemm(const Call& call) {
  const Tensor& filters = call.input(integer_product::b);
  if (filters.size() == 0 || filters.size() / filters.shape(0) > most_integer_terms) return false;
  if (!convolves(call)) return true;
  const Window window = window_of(call);
  return (filters.shape(1) % codes_in_a_word == 0 || call.attr<std::int64_t>("groups") == 1) &&
         (!has_padding(window) ||
          filters.size() / filters.shape(0) / filters.shape(1) <= simd::Padding::most_taps);
}

void lower_integer_gemm(const Call& call, Lowering& lowering) {
  using namespace integer_product;
  const bool is_convolution = convolves(call);
  const Tensor& filters = call.input(b);
  const std::size_t rank = call.shape(a).size();
  const Order order = is_convolution ? channels_last(rank) : row_major(rank);
  const std::int64_t groups = is_convolution ? call.attr<std::int64_t>("groups") : 1;
  const std::int64_t terms = filters.size() / filters.shape(0);
  const std::int64_t depth = terms / filters.shape(1) * ceil_div(filters.shape(1), codes_in_a_word);
  const Panels panels(depth, filters.shape(0) / groups, simd::Words::bytes);

  const Operand words = read_code_words(call.input(a), order, lowering);
  // It sums the filters, so it comes before they are packed, while they are still in memory.
  const IntegerResult result(call, lowering, order);
  const Operand packed = lowering.read_packed(
      filters, fmt::format("codes for {} groups in vectors of {}", groups, panels.kernel().lanes),
      [&](const Tensor& value) { return panels.pack_words(filter_words(value)); },
      [panels, shape = filters.shape()](const Tensor& value) {
        return unpacked_filters(value, panels, shape);
      });
  const std::int64_t rows = call.output().size() / filters.shape(0);
  Tensor ones;
  Operand input_sums;
  if (result.has_filter_zeros()) {
    const UntracedScope eagerly;
    Shape shape = filters.shape();
    shape[0] = 1;
    ones = Panels(depth, 1, simd::Words::bytes)
               .pack_words(filter_words(full(shape, 1, {DType::int8, Device()})));
    input_sums = lowering.scratch({groups, rows}, DType::int32);
  }
  Gemm gemm =
      is_convolution
          ? over_windows(words, window_of(call), groups, packed, panels)
          : Gemm{words, offsets_of({rows}, {{depth}}), offsets_of({depth}, {{1}}), packed, panels,
                 {{}}};
  result.emit(
      lowering,
      IntegerGemm{std::move(gemm), ones, input_sums, static_cast<std::int32_t>(terms), result},
      {words, packed, input_sums});
}

}  // namespace plait::cpu
