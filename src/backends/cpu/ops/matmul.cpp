#include "backends/cpu/ops/gemm.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// All but the last `count`.
Shape leading(const Shape& values, std::size_t count) {
  return {values.begin(), values.end() - count};
}

}  // namespace

void lower_matmul(const Call& call, Lowering& lowering) {
  const Shape& shape = call.output().shape();
  const Tensor& b = call.input(1);
  const Shape batch = leading(shape, 2);
  const Shape b_batch = leading(b.shape(), 2);
  const simd::Words words = words_for(call, b.shape(-2), lowering);
  if (const std::optional half = half_weights_of(call, lowering);
      half && words == simd::Words::floats)
    return lower_half_weights(call, *half, lowering);
  const Operand a =
      words == simd::Words::floats
          ? lowering.read(call.input(0), real)
          : read_words(lowering, call.input(0), row_major(call.shape(0).size()), words);
  Panels panels(a.shape.back(), b.shape(-1), words);
  const Operand packed =
      read_panels(lowering, b, std::nullopt, panels, [&](const Strides& strides) {
        return Matrices{offsets_of(b_batch, {strides}), strides.end()[-2], strides.back()};
      });
  Gemm gemm{a, {}, offsets_of({panels.depth()}, {{a.layout.strides.back()}}), packed, panels, {}};

  const Strides a_strides =
      broadcast_strides(leading(a.shape, 1), a.layout.strides, leading(shape, 1));
  if (element_count(b_batch) == 1) {
    // One matrix serves the whole batch, whose rows form one matmul.
    gemm.row_offsets = offsets_of(leading(shape, 1), {a_strides});
    gemm.items.emplace_back();
  } else {
    const std::int64_t rows = shape.end()[-2];
    gemm.row_offsets = offsets_of({rows}, {{a_strides.back()}});
    const std::vector a_offsets = offsets_of(batch, {a_strides});
    const std::vector b_matrices =
        offsets_of(batch, {broadcast_strides(b_batch, dense_strides(b_batch), batch)});
    for (std::int64_t i = 0; i < std::ssize(a_offsets); ++i)
      gemm.items.push_back({a_offsets[i], b_matrices[i], i * rows});
  }
  emit_gemm(std::move(gemm), row_major(shape.size()), lowering);
}

}  // namespace plait::cpu
