// The GEMM microkernel behind matmul, convolution and attention:
//
//     c[i][j] = Σₖ a[row_offsets[i] + depth_offsets[k]] · b[k][j]
//
// `a` is never packed. Its elements are broadcast one at a time, so the two tables of offsets cost
// next to nothing, and describe a matrix of any strides or the windows of any convolution alike.
// `b` is packed in panels of a few vectors' width.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

/// The padding of a convolution, without a copy of the image. The depth is a list of taps, and a
/// row reads zeros for those that lie outside. A tile skips the taps that all its rows lack.
struct Padding {
  static constexpr std::int64_t most_taps = 64;

  /// For each row, a bit for each tap that lies outside. Null if there is no padding.
  const std::uint64_t* outside = nullptr;
  /// The length of a tap, whose terms are adjacent in `a`, and that many zeros.
  std::int64_t tap_depth = 0;
  const float* zeros = nullptr;
  /// Where the block's depth starts within that list.
  std::int64_t first_term = 0;
};

/// Some rows of `a` times one panel of `b`.
struct GemmBlock {
  const float* a = nullptr;
  const std::int64_t* row_offsets = nullptr;
  const std::int64_t* depth_offsets = nullptr;
  /// [depth][columns, rounded up to whole vectors]
  const float* b = nullptr;
  float* c = nullptr;
  std::int64_t c_step = 0;
  std::int64_t rows = 0;
  Finish finish{};
  /// The stride between rows of `b`.
  std::int64_t b_step = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  Padding padding{};
};

/// The kernel of one instruction set. Panels that are packed for it work with no other.
struct GemmKernel {
  std::int64_t lanes;
  /// The size of the tile of `c` that is held in registers.
  std::int64_t tile_rows;
  std::int64_t most_vectors;
  void (*run)(const GemmBlock&);
  /// What it subtracts from each byte of `a`, where the instruction takes only signed ones.
  std::int32_t subtracted = 0;
};

/// What each 32 bits of both operands hold. The depth counts such words. Bytes are unsigned in
/// `a` and signed in `b`. Their sums are int32 and have no Finish, and `zeros` may hold any code.
/// With `bytes_by_column`, as in a depthwise layer, column j reads the word j places further on in
/// `a`, which must have room for whole vectors.
enum class Words : std::uint8_t { floats, bfloat16_pairs, bytes, bytes_by_column };

/// Whether this processor has a dot-product instruction for bfloat16 pairs, which kernels require.
bool multiplies_pairs();
GemmKernel best_gemm_kernel(Words words);

}  // namespace plait::cpu::simd
