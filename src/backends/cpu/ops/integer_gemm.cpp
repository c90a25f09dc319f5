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

constexpr std::int64_t codes_in_a_word = 4;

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
    KernelBuilder fill(shape);
    fill.store(fill.constant(0, x.dtype()), codes);
    lowering.emit(target().compile(fill.finish(order)), {}, {codes}, "fill");
    // The longest runs are those of the source.
    KernelBuilder copy(x.shape());
    copy.store(copy.load(source, x.dtype()), {codes.buffer, x.dtype(), x.shape(), codes.layout});
    lowering.emit(target().compile(copy.finish(order_of(source.shape, source.layout.strides))),
                  {source, codes}, {codes}, "copy");
  }
  channels /= codes_in_a_word;
  return {codes.buffer, real, shape, {dense_strides(shape, order)}};
}

/// Packs each group of `filters`, which are int8 with their channels on axis 1.
Tensor packed_filters(const Tensor& filters, const Panels& panels) {
  const Order order = channels_last(filters.ndim());
  const std::int64_t missing = round_up(filters.shape(1), codes_in_a_word) - filters.shape(1);
  const Tensor words = pad(permute_dims(filters, Shape(order.begin(), order.end())), {0, missing})
                           .clone()
                           .contiguous();
  const std::int64_t groups = filters.shape(0) / panels.columns();
  Tensor packed = allocate_tensor({groups, panels.size()}, real);
  parallel_for(groups * panels.count(), [&](std::int64_t i) {
    const std::int64_t group = i / panels.count();
    panels.pack(
        i % panels.count(),
        static_cast<const float*>(words.data()) + (group * panels.columns() * panels.depth()), 1,
        panels.depth(), mutable_data<float>(packed) + (group * panels.size()));
  });
  return packed;
}

struct IntegerGemm {
  Gemm gemm;
  Operand filter_sums;
  /// A filter of ones, which gives each row's sum. Undefined if every b_zero is zero.
  Tensor ones;
  std::int32_t terms;
  IntegerResult result;

  void operator()(Buffers buffers) const {
    for_each_block(gemm, [&](const Gemm::Block& block) { run_block(buffers, block); });
  }

  void run_block(Buffers buffers, const Gemm::Block& block) const {
    // The sums of this many rows stay in the first-level cache until they are finished.
    constexpr std::int64_t most_rows = 72;
    const auto& [item, first_row, all_rows, panel] = block;
    const Panels& panels = gemm.panels;
    const std::int64_t width = panels.padded_columns_in(panel);
    const std::int64_t column = item.first_column + panels.first_column(panel);
    const auto a_zero = static_cast<std::int32_t>(result.a_zero(buffers));
    const std::int32_t excess = a_zero - panels.kernel().subtracted;

    float* const sums = thread_floats((most_rows * (Panels::widest + 1)) + std::ssize(gemm.zeros));
    auto* const row_sums = reinterpret_cast<std::int32_t*>(sums + (most_rows * Panels::widest));
    float* const padding = sums + (most_rows * (Panels::widest + 1));
    std::fill_n(reinterpret_cast<std::uint8_t*>(padding), codes_in_a_word * gemm.zeros.size(),
                a_zero);
    const std::int64_t height =
        round_up(ceil_div(all_rows, ceil_div(all_rows, most_rows)), panels.kernel().tile_rows);
    for (std::int64_t row = first_row; row < first_row + all_rows; row += height) {
      simd::GemmBlock problem{
          .a = floats(gemm.a, buffers) + item.a_offset,
          .row_offsets = &gemm.row_offsets[row],
          .depth_offsets = gemm.depth_offsets.data(),
          .b = floats(gemm.b, buffers) + (item.b_matrix * panels.size()) + panels.offset(panel),
          .c = sums,
          .c_step = width,
          .rows = std::min(height, first_row + all_rows - row),
          .b_step = width,
          .depth = panels.depth(),
          .columns = width,
          .padding = {gemm.outside.empty() ? nullptr : &gemm.outside[row], std::ssize(gemm.zeros),
                      padding}};
      panels.kernel().run(problem);
      if (ones.defined()) {
        problem.b = static_cast<const float*>(ones.data());
        problem.b_step = panels.kernel().lanes;
        problem.c = reinterpret_cast<float*>(row_sums);
        problem.c_step = problem.columns = 1;
        panels.kernel().run(problem);
        for (std::int64_t i = 0; i < problem.rows; ++i) row_sums[i] -= excess * terms;
      }
      result.write(
          buffers,
          {.first = sums,
           .step = width,
           .rows = problem.rows,
           .columns = panels.columns_in(panel),
           .filter_sums =
               reinterpret_cast<const std::int32_t*>(filter_sums.address(buffers)) + column,
           .a_zero = excess,
           .row_sums = ones.defined() ? row_sums : nullptr},
          {item.first_row + row, column});
    }
  }
};

}  // namespace

bool claims_integer_gemm(const Call& call) {
  // With more, a sum may overflow.
  constexpr std::int64_t most_terms = 1 << 15;
  const Tensor& filters = call.input(integer_product::b);
  if (filters.size() == 0 || filters.size() / filters.shape(0) > most_terms) return false;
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
  const Operand packed = lowering.read_packed(
      filters, fmt::format("codes for {} groups in vectors of {}", groups, panels.kernel().lanes),
      [&](const Tensor& value) { return packed_filters(value, panels); });
  const Operand filter_sums = lowering.read_packed(filters, "sums", [](const Tensor& value) {
    return astype(sum(flatten(value, 1), 1), DType::int32).contiguous();
  });
  Tensor ones;
  if (const auto zero = uniform_value(call.input(b_zero)); !zero || zero->as<double>() != 0) {
    const UntracedScope eagerly;
    Shape shape = filters.shape();
    shape[0] = 1;
    ones = packed_filters(full(shape, 1, {DType::int8, Device()}), {depth, 1, simd::Words::bytes});
  }
  const std::int64_t rows = call.output().size() / filters.shape(0);
  Gemm gemm =
      is_convolution
          ? over_windows(words, window_of(call), groups, packed, panels)
          : Gemm{words, offsets_of({rows}, {{depth}}), offsets_of({depth}, {{1}}), packed, panels,
                 {{}}};
  const IntegerResult result(call, lowering, order);
  result.emit(
      lowering,
      IntegerGemm{std::move(gemm), filter_sums, ones, static_cast<std::int32_t>(terms), result},
      {words, packed, filter_sums});
}

}  // namespace plait::cpu
