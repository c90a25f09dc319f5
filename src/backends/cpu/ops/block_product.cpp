// Floats times weights that stay packed. A few rows multiply them directly, since they are bound by
// memory, and so do rows that may be rounded. For others, a task decodes its panel into its cache,
// for the GEMM kernel.
#include <fmt/format.h>

#include <numeric>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/gemm.hpp"
#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/blocks.hpp"
#include "backends/cpu/threads.hpp"
#include "compiler/passes/pattern.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// The panels of the matrix `x` as `dtype`, with each row padded to `length` elements.
Operand read_word_panels(const Tensor& x, DType dtype, std::int64_t length, Lowering& lowering,
                         bool by_columns = false) {
  const Shape shape{x.shape(by_columns ? 1 : 0), x.shape(by_columns ? 0 : 1)};
  const Panels panels(length * bit_width(dtype) / bit_width(real), shape[0]);
  const auto turned = [by_columns](const Tensor& y) {
    return by_columns ? matrix_transpose(y) : y;
  };
  return lowering.read_packed(
      x,
      fmt::format("{} {} of {} in vectors of {}", by_columns ? "columns" : "rows", length,
                  to_string(dtype), panels.kernel().lanes),
      [&](const Tensor& value) {
        const Tensor rows = astype(turned(value), dtype);
        return panels.pack_words(length > shape[1] ? pad(rows, {0, length - shape[1]}) : rows);
      },
      [=, own = x.dtype()](const Tensor& packed) {
        const Tensor rows = panels.unpack_words(packed, {shape[0], length}, dtype);
        return astype(turned(slice(rows, 0, shape[1], {.axes = 1})), own);
      });
}

struct PackedWeights {
  simd::BlockPanel format;
  Operand words;
  Operand scales{};
  bool has_half_scales = false;
  Operand zeros{};
  Operand zero_codes{};

  [[nodiscard]] simd::BlockPanel panel(Buffers buffers, std::int64_t column,
                                       std::int64_t width) const {
    const auto from = [&]<class T>(const T*& first, const Operand& x,
                                   std::int64_t words_in_a_column) {
      if (x.defined()) first = elements<T>(x, buffers) + (column * words_in_a_column);
    };
    simd::BlockPanel own = format;
    own.width = width;
    from(own.words, words, format.blocks * format.block * bits_of(format.format) / bit_width(real));
    if (has_half_scales) {
      from(own.half_scales, scales, ceil_div(format.blocks, 2));
    } else {
      from(own.scales, scales, format.blocks);
    }
    from(own.zeros, zeros, format.blocks);
    from(own.zero_codes, zero_codes, ceil_div(format.blocks, 4));
    return own;
  }
};

struct DirectProduct {
  Rows input;
  Panels panels;
  PackedWeights weights;
  simd::DirectKernel kernel;
  Operand prepared;
  Result result;

  void operator()(Buffers buffers) const {
    // Each band of this many tiles reads all the weights, which then takes little of its time.
    constexpr std::int64_t most_tiles = 24;
    // One panel can take less time than starting on it does.
    constexpr std::int64_t least_task_work = 1 << 16;
    // The sums of a strip of panels stay in the cache, and its rows of the result are long.
    constexpr std::int64_t most_sums = 1 << 14;
    const std::int64_t rows = prepared.shape[0];
    prepare(buffers);
    const std::int64_t tiles = ceil_div(rows, kernel.most_rows);
    const std::int64_t bands = ceil_div(tiles, most_tiles);
    const std::int64_t count = panels.count();
    const std::int64_t width = panels.padded_columns_in(0);
    const std::int64_t height = ceil_div(rows, bands);
    const std::int64_t strip = ceil_div(most_sums, height * width);
    const std::int64_t grain = ceil_div(least_task_work, height * width * panels.depth());
    parallel_parts(bands * count, grain, [&](std::int64_t at, std::int64_t end) {
      while (at < end) {
        const Range band = part_of(tiles, at / count, bands);
        const std::int64_t first = at % count;
        const std::int64_t last = std::min({first + strip, first + end - at, count});
        multiply(buffers,
                 {band.first * kernel.most_rows, std::min(band.last * kernel.most_rows, rows)},
                 {first, last});
        at += last - first;
      }
    });
  }

  void prepare(Buffers buffers) const {
    const simd::BlockPanel format = weights.panel(buffers, 0, 0);
    parallel_ranges(prepared.shape[0], panels.depth(), [&](std::int64_t row, std::int64_t end) {
      for (; row < end; ++row)
        kernel.prepare(format, floats(input, buffers) + (row * input.step), panels.depth(),
                       floats(prepared, buffers) + (row * prepared.shape[1]));
    });
  }

  void multiply(Buffers buffers, Range rows, Range strip) const {
    const std::int64_t left = panels.first_column(strip.first);
    const std::int64_t last = panels.first_column(strip.last - 1) - left;
    const std::int64_t columns = last + panels.columns_in(strip.last - 1);
    const std::int64_t step = last + panels.padded_columns_in(strip.last - 1);
    float* const sums = thread_floats(rows.size() * step);
    const float* const a = floats(prepared, buffers) + (rows.first * prepared.shape[1]);
    // A single row's result has been evicted by the weights, or lies in another core's cache.
    if (rows.size() == 1) prefetch(result.at(buffers, 0, left), 0, byte_size(real, columns));
    for (std::int64_t i = strip.first; i < strip.last; ++i) {
      const std::int64_t column = panels.first_column(i);
      const simd::BlockPanel panel = weights.panel(buffers, column, panels.padded_columns_in(i));
      for (std::int64_t row = 0; row < rows.size(); row += kernel.most_rows) {
        kernel.multiply(panel, a + (row * prepared.shape[1]),
                        std::min(kernel.most_rows, rows.size() - row),
                        {sums + (row * step) + (column - left), step});
      }
    }
    simd::store_sums(sums, step, rows.size(), columns, result.finish(buffers).at(rows.first, left),
                     result.at(buffers, rows.first, left), result.step());
    result.complete(buffers, {rows.first, left}, {rows.size(), columns});
  }
};

struct DecodedProduct {
  /// Its panels are those of the decoded weights.
  Gemm gemm;
  PackedWeights weights;
  Result result;

  void operator()(Buffers buffers) const {
    for_each_block(gemm, [&](const Gemm::Block& block) {
      const std::int64_t column = gemm.panels.first_column(block.panel);
      const std::int64_t columns = gemm.panels.columns_in(block.panel);
      const simd::BlockPanel panel =
          weights.panel(buffers, column, gemm.panels.padded_columns_in(block.panel));
      decode_and_multiply(panel, {.a = floats(gemm.a, buffers),
                                  .row_offsets = &gemm.row_offsets[block.row],
                                  .c = result.at(buffers, block.row, column),
                                  .c_step = result.step(),
                                  .rows = block.rows,
                                  .finish = result.finish(buffers).at(block.row, column),
                                  .b_step = panel.width,
                                  .columns = columns});
      result.complete(buffers, {block.row, column}, {block.rows, columns});
    });
  }

  void decode_and_multiply(const simd::BlockPanel& panel, const simd::GemmBlock& whole) const {
    // The floats of this many terms stay in the second-level cache.
    constexpr std::int64_t most_terms = 512;
    const std::int64_t step =
        ceil_div(panel.blocks, ceil_div(panel.blocks * panel.block, most_terms));
    float* const decoded = thread_floats(step * panel.block * panel.width);
    for (std::int64_t first = 0; first < panel.blocks; first += step) {
      const std::int64_t count = std::min(step, panel.blocks - first);
      simd::decode_blocks(panel, first, count, decoded);
      simd::GemmBlock part = whole;
      part.b = decoded;
      part.depth_offsets = &gemm.depth_offsets[first * panel.block];
      part.depth = std::min(count * panel.block, gemm.panels.depth() - (first * panel.block));
      // The first part takes the bias and the residual, and the last one the bounds.
      part.finish = first == 0 ? simd::Finish{whole.finish.bias, whole.finish.residual,
                                              whole.finish.residual_step}
                               : simd::Finish{nullptr, whole.c, whole.c_step};
      if (first + count == panel.blocks)
        std::tie(part.finish.lowest, part.finish.highest) =
            std::pair(whole.finish.lowest, whole.finish.highest);
      gemm.panels.kernel().run(part);
    }
  }
};

void emit_block_product(const Call& call, const PackedWeights& weights, bool may_round,
                        Lowering& lowering) {
  const Order order = row_major(call.shape(0).size());
  const Rows input = read_rows(lowering, call.input(0), order);
  const std::int64_t depth = input.shape.back();
  const std::int64_t rows = element_count(input.shape) / depth;
  std::optional<simd::DirectKernel> direct =
      may_round ? simd::rounding_kernel(weights.format.format) : std::nullopt;
  if (!direct && rows <= simd::exact_kernel().most_rows) direct = simd::exact_kernel();
  const Operand prepared =
      direct ? lowering.scratch({rows, direct->row_size(weights.format)}, real) : Operand();
  const Panels panels(depth, call.output().shape(-1));
  const Result result(lowering, order);
  const std::vector<Operand> operands{input,         weights.words,      weights.scales,
                                      weights.zeros, weights.zero_codes, prepared};
  if (direct)
    return result.emit(lowering, DirectProduct{input, panels, weights, *direct, prepared, result},
                       operands);
  Gemm gemm{input, offsets_of({rows}, {{input.step}}), offsets_of({depth}, {{1}}), {}, panels,
            {{}}};
  result.emit(lowering, DecodedProduct{std::move(gemm), weights, result}, operands);
}

/// A weight before it was widened or transposed, and whether each of its columns is a result's.
std::pair<Tensor, bool> as_stored(Tensor weight) {
  bool by_columns = true;
  while ((is_op(weight, astype_op) && weight.dtype() == real) ||
         (is_op(weight, permute_op) && weight.ndim() == 2)) {
    if (is_op(weight, permute_op) && permutation_of(weight) == Shape{1, 0})
      by_columns = !by_columns;
    weight = Tensor(weight.node().inputs[0]);
  }
  return {weight, by_columns};
}

}  // namespace

void lower_block_product(const Call& call, Lowering& lowering) {
  using namespace block_product;
  const std::int64_t blocks = call.shape(scales)[1];
  const Tensor halves = simd::decodes_float16() ? half_scales_of(call) : Tensor();
  PackedWeights weights{
      {call.attr<int>("bits") == 4 ? simd::WeightFormat::nibbles : simd::WeightFormat::bytes,
       blocks, call.attr<std::int64_t>("block_size")},
      read_word_panels(call.input(bytes), DType::uint8, call.shape(bytes)[1], lowering),
      halves.defined() ? read_word_panels(halves, DType::float16, round_up(blocks, 2), lowering)
                       : read_word_panels(call.input(scales), real, blocks, lowering),
      halves.defined()};
  if (const Tensor& zeros = call.input(zero_points); zeros.ndim() == 0) {
    weights.format.zero = uniform_value(zeros).value().as<float>();
  } else if (zeros.dtype() == real) {
    weights.zeros = read_word_panels(zeros, real, blocks, lowering);
  } else {
    weights.zero_codes = read_word_panels(zeros, DType::uint8, round_up(blocks, 4), lowering);
  }
  emit_block_product(call, weights, call.attr<bool>("may_round"), lowering);
}

std::optional<DType> half_weights_of(const Call& matmul, const Lowering& lowering) {
  // The GEMM kernel adds up longer sums more precisely.
  constexpr std::int64_t most_depth = 1 << 15;
  const Tensor& weight = matmul.input(1);
  if (weight.ndim() != 2 || weight.shape(0) > most_depth || !lowering.is_fixed(weight))
    return std::nullopt;
  const DType dtype = as_stored(weight).first.dtype();
  return dtype == DType::bfloat16 || (dtype == DType::float16 && simd::decodes_float16())
             ? std::optional(dtype)
             : std::nullopt;
}

void lower_half_weights(const Call& matmul, DType dtype, Lowering& lowering) {
  // Each block has its own partial sum, which keeps the total precise.
  constexpr std::int64_t longest_block = 128;
  const std::int64_t depth = matmul.shape(1)[0];
  std::int64_t block = round_up(ceil_div(depth, ceil_div(depth, longest_block)), 8);
  // Blocks that divide the depth need no padded copy of the weights.
  if (depth % (longest_block / 2) == 0) block = std::gcd(depth, longest_block);
  const simd::BlockPanel format{
      dtype == DType::float16 ? simd::WeightFormat::float16 : simd::WeightFormat::bfloat16,
      ceil_div(depth, block), block};
  const auto [stored, by_columns] = as_stored(matmul.input(1));
  emit_block_product(
      matmul,
      {format, read_word_panels(stored, dtype, format.blocks * block, lowering, by_columns)}, false,
      lowering);
}

}  // namespace plait::cpu
