// Floats times weights that stay packed. A few rows multiply them directly, since they are bound by
// memory, and so do rows that may be rounded. For others, a task decodes its panel into its cache,
// for the GEMM kernel.
#include <fmt/format.h>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/gemm.hpp"
#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/blocks.hpp"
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
    from(own.scales, scales, format.blocks);
    from(own.zeros, zeros, format.blocks);
    from(own.zero_codes, zero_codes, ceil_div(format.blocks, 4));
    return own;
  }
};

struct BlockProduct {
  /// Its panels are those of the decoded weights.
  Gemm gemm;
  PackedWeights weights;
  std::optional<simd::DirectKernel> direct;
  Operand prepared;
  Result result;

  void operator()(Buffers buffers) const {
    if (direct) {
      const simd::BlockPanel first = weights.panel(buffers, 0, 0);
      const std::int64_t depth = gemm.panels.depth();
      parallel_ranges(prepared.shape[0], depth, [&](std::int64_t row, std::int64_t end) {
        for (; row < end; ++row)
          direct->prepare(first, floats(gemm.a, buffers) + gemm.row_offsets[row], depth,
                          floats(prepared, buffers) + (row * prepared.shape[1]));
      });
    }
    for_each_block(gemm, [&](const Gemm::Block& block) {
      const std::int64_t column = gemm.panels.first_column(block.panel);
      const simd::BlockPanel panel =
          weights.panel(buffers, column, gemm.panels.padded_columns_in(block.panel));
      const simd::GemmBlock problem{.a = floats(gemm.a, buffers),
                                    .row_offsets = &gemm.row_offsets[block.row],
                                    .c = result.at(buffers, block.row, column),
                                    .c_step = result.step(),
                                    .rows = block.rows,
                                    .finish = result.finish(buffers).at(block.row, column),
                                    .b_step = panel.width,
                                    .columns = gemm.panels.columns_in(block.panel)};
      if (direct) {
        multiply_directly(panel, problem,
                          floats(prepared, buffers) + (block.row * prepared.shape[1]));
      } else {
        decode_and_multiply(panel, problem);
      }
      result.complete(buffers, {block.row, column}, {block.rows, problem.columns});
    });
  }

  void multiply_directly(const simd::BlockPanel& panel, const simd::GemmBlock& p,
                         const float* rows) const {
    const std::int64_t tallest = direct->most_rows;
    float* const sums = thread_floats(tallest * panel.width);
    for (std::int64_t row = 0; row < p.rows; row += tallest) {
      const std::int64_t height = std::min(tallest, p.rows - row);
      direct->multiply(panel, rows + (row * prepared.shape[1]), height, sums);
      simd::store_sums(sums, panel.width, height, p.columns, p.finish.at(row, 0),
                       p.c + (row * p.c_step), p.c_step);
    }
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
  std::optional<simd::DirectKernel> direct = may_round ? simd::rounding_kernel() : std::nullopt;
  if (!direct && rows <= simd::exact_kernel().most_rows) direct = simd::exact_kernel();
  const Operand prepared =
      direct ? lowering.scratch({rows, direct->row_size(weights.format)}, real) : Operand();
  Gemm gemm{input, offsets_of({rows}, {{input.step}}), offsets_of({depth}, {{1}}),
            {},    {depth, call.output().shape(-1)},   {{}}};
  const Result result(lowering, order);
  result.emit(lowering, BlockProduct{std::move(gemm), weights, direct, prepared, result},
              {input, weights.words, weights.scales, weights.zeros, weights.zero_codes, prepared});
}

}  // namespace

void lower_block_product(const Call& call, Lowering& lowering) {
  using namespace block_product;
  const std::int64_t blocks = call.shape(scales)[1];
  PackedWeights weights{
      {call.attr<int>("bits") == 4 ? simd::WeightFormat::nibbles : simd::WeightFormat::bytes,
       blocks, call.attr<std::int64_t>("block_size")},
      read_word_panels(call.input(bytes), DType::uint8, call.shape(bytes)[1], lowering),
      read_word_panels(call.input(scales), real, blocks, lowering)};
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
  const Tensor* weight = &matmul.input(1);
  if (weight->ndim() != 2 || weight->shape(0) > most_depth || !lowering.is_fixed(*weight))
    return std::nullopt;
  while (!is_half(weight->dtype()) && (is_op(*weight, permute_op) || is_op(*weight, astype_op)) &&
         weight->dtype() == real)
    weight = weight->node().inputs.data();
  const DType dtype = weight->dtype();
  return dtype == DType::bfloat16 || (dtype == DType::float16 && simd::decodes_float16())
             ? std::optional(dtype)
             : std::nullopt;
}

void lower_half_weights(const Call& matmul, DType dtype, Lowering& lowering) {
  // Each block has its own partial sum, which keeps the total precise.
  constexpr std::int64_t longest_block = 128;
  const std::int64_t depth = matmul.shape(1)[0];
  const std::int64_t block = round_up(ceil_div(depth, ceil_div(depth, longest_block)), 8);
  const simd::BlockPanel format{
      dtype == DType::float16 ? simd::WeightFormat::float16 : simd::WeightFormat::bfloat16,
      ceil_div(depth, block), block};
  emit_block_product(
      matmul,
      {format, read_word_panels(matmul.input(1), dtype, format.blocks * block, lowering, true)},
      false, lowering);
}

}  // namespace plait::cpu
