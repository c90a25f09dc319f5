// Floats times weights that stay packed. A few rows multiply the codes directly, since they are
// bound by memory. For more, a task decodes its panel into its cache, for the GEMM kernel.
#include <fmt/format.h>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/gemm.hpp"
#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/blocks.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// The panels of a matrix that has `depth` words on each of its rows.
Operand read_word_panels(const Tensor& x, std::int64_t depth, Lowering& lowering) {
  const Panels panels(depth, x.shape(0));
  return lowering.read_packed(x, fmt::format("words in vectors of {}", panels.kernel().lanes),
                              [&](const Tensor& value) { return panels.pack_words(value); });
}

struct BlockProduct {
  /// Its `b` has the words, and its panels are those of the decoded weights.
  Gemm gemm;
  Operand scales;
  Operand zeros;
  /// Defined if there are few rows.
  Operand prepared;
  simd::BlockPanel format;
  Result result;

  void operator()(Buffers buffers) const {
    for (std::int64_t row = 0; prepared.defined() && row < prepared.shape[0]; ++row) {
      simd::prepare_row(format, floats(gemm.a, buffers) + gemm.row_offsets[row],
                        gemm.panels.depth(), floats(prepared, buffers) + (row * prepared.shape[1]));
    }
    for_each_block(gemm, [&](const Gemm::Block& block) { run_block(buffers, block); });
  }

  void run_block(Buffers buffers, const Gemm::Block& block) const {
    const auto& [item, row, rows, index] = block;
    const Panels& panels = gemm.panels;
    const std::int64_t column = panels.first_column(index);
    const std::int64_t columns = panels.columns_in(index);
    const std::int64_t depth = format.blocks * format.block;
    simd::BlockPanel panel = format;
    panel.words = reinterpret_cast<const std::uint32_t*>(gemm.b.address(buffers)) +
                  (column * depth * format.bits / 32);
    panel.scales = floats(scales, buffers) + (column * format.blocks);
    panel.zeros = zeros.defined() ? floats(zeros, buffers) + (column * format.blocks) : nullptr;
    panel.width = panels.padded_columns_in(index);
    const simd::Finish finish = result.finish(buffers).at(row, column);
    float* const c = result.at(buffers, row, column);
    if (prepared.defined()) {
      simd::multiply_panel(panel, floats(prepared, buffers) + (row * prepared.shape[1]), rows,
                           columns, finish, c, result.step());
    } else {
      float* const weights = thread_floats(depth * panel.width);
      simd::decode_panel(panel, weights);
      panels.kernel().run({floats(gemm.a, buffers), &gemm.row_offsets[row],
                           gemm.depth_offsets.data(), weights, c, result.step(), rows, finish,
                           panel.width, panels.depth(), columns});
    }
    result.complete(buffers, {row, column}, {rows, columns});
  }
};

}  // namespace

void lower_block_product(const Call& call, Lowering& lowering) {
  using namespace block_product;
  const std::size_t rank = call.shape(x).size();
  const Rows input = read_rows(lowering, call.input(x), row_major(rank));
  const std::int64_t depth = input.shape.back();
  const std::int64_t rows = element_count(input.shape) / depth;
  const std::optional<Scalar> zero = uniform_value(call.input(zero_points));
  const simd::BlockPanel format{nullptr,
                                nullptr,
                                nullptr,
                                zero ? zero->as<float>() : 0,
                                0,
                                call.shape(scales)[1],
                                call.attr<std::int64_t>("block_size"),
                                call.attr<int>("bits")};
  const Operand words = read_word_panels(call.input(bytes), call.shape(bytes)[1] / 4, lowering);
  const Operand own_scales = read_word_panels(call.input(scales), format.blocks, lowering);
  const Operand own_zeros =
      zero ? Operand() : read_word_panels(call.input(zero_points), format.blocks, lowering);
  const Operand prepared = rows <= simd::most_panel_rows
                               ? lowering.scratch({rows, format.blocks * (format.block + 1)}, real)
                               : Operand();
  Gemm gemm{input, offsets_of({rows}, {{input.step}}), offsets_of({depth}, {{1}}),
            words, {depth, call.shape(bytes)[0]},      {{}}};
  const Result result(lowering, row_major(rank));
  result.emit(lowering,
              BlockProduct{std::move(gemm), own_scales, own_zeros, prepared, format, result},
              {input, words, own_scales, own_zeros, prepared});
}

}  // namespace plait::cpu
