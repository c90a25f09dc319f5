// The packed form of a matmul's right operand.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/threads.hpp"

namespace plait::cpu {

/// A [depth, columns] matrix, cut into panels of nearly equal width that lie one after the other.
/// Each is row-major, and padded with zeros to whole vectors.
class Panels {
 public:
  /// The most columns in a panel, on any instruction set.
  static constexpr std::int64_t widest = 64;

  /// `depth` counts words.
  Panels(std::int64_t depth, std::int64_t columns, simd::Words words = simd::Words::floats);

  [[nodiscard]] bool has_pairs() const { return words_ == simd::Words::bfloat16_pairs; }
  [[nodiscard]] bool has_bytes() const { return words_ == simd::Words::bytes; }
  /// The panels of the same matrix in float32.
  [[nodiscard]] Panels unpaired() const { return {depth_ * (has_pairs() ? 2 : 1), columns_}; }
  /// Converts matrices that are packed for unpaired() to the format of these panels.
  [[nodiscard]] Tensor paired(const Tensor& packed) const;
  [[nodiscard]] const simd::GemmKernel& kernel() const { return kernel_; }
  [[nodiscard]] std::int64_t depth() const { return depth_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  [[nodiscard]] std::int64_t count() const { return ceil_div(columns_, width_); }
  /// The floats in the packed matrix.
  [[nodiscard]] std::int64_t size() const { return depth_ * round_up(columns_, kernel_.lanes); }

  [[nodiscard]] std::int64_t first_column(std::int64_t panel) const { return panel * width_; }
  [[nodiscard]] std::int64_t columns_in(std::int64_t panel) const {
    return std::min(width_, columns_ - first_column(panel));
  }
  [[nodiscard]] std::int64_t padded_columns_in(std::int64_t panel) const {
    return round_up(columns_in(panel), kernel_.lanes);
  }
  [[nodiscard]] std::int64_t offset(std::int64_t panel) const {
    return first_column(panel) * (row_step_ ? 1 : depth_);
  }

  enum class Reads : std::uint8_t { once, many_times };
  /// Makes the panels refer directly to the columns of a row-major matrix, whose rows are `step`
  /// apart. Returns false, and changes nothing, if packing that matrix would be faster.
  bool leave_unpacked(std::int64_t step, Reads reads = Reads::many_times);
  [[nodiscard]] bool is_packed() const { return !row_step_; }

  /// Copies one panel of `source` to its place in `packed`.
  void pack(std::int64_t panel, const float* source, std::int64_t depth_step,
            std::int64_t column_step, float* packed) const;
  /// Packs a stack of matrices of any dtype, each of which has a column's words on each row.
  [[nodiscard]] Tensor pack_words(const Tensor& matrices) const;
  /// The inverse of pack_words().
  [[nodiscard]] Tensor unpack_words(const Tensor& packed, const Shape& shape, DType dtype) const;
  /// Computes the columns of one panel. `problem` describes the whole matrices.
  void multiply(std::int64_t panel, const simd::GemmBlock& problem) const {
    multiply(panel, problem, {0, depth_});
  }
  /// The same with only some terms of each sum.
  void multiply(std::int64_t panel, simd::GemmBlock problem, Range terms) const;

 private:
  simd::Words words_;
  simd::GemmKernel kernel_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t width_;
  std::optional<std::int64_t> row_step_;
};

/// Chooses bfloat16 pairs if the Plan stores the call's result in bfloat16, the processor can
/// multiply them, and input 1 is a constant-foldable weight. `run` is the innermost part of the
/// depth, which must be even.
simd::Words words_for(const Call& call, std::int64_t run, const Lowering& lowering);

/// `x` dense in `order`, in the format `words`. Pairs halve its innermost axis.
Operand read_words(Lowering& lowering, const Tensor& x, const Order& order, simd::Words words);

/// A stack of matrices in memory.
struct Matrices {
  std::vector<std::int64_t> offsets;
  std::int64_t depth_step = 0;
  std::int64_t column_step = 0;
};

/// Packs the matrices that `matrices_in` finds in `x`, one after the other: ahead of time if `x` is
/// constant-foldable, or else in a separate step. `matrices_in` gets the strides of `x`, dense in
/// `order` if that is given. If packing does not pay, `panels` is set to read `x` in place.
Operand read_panels(Lowering& lowering, const Tensor& x, const std::optional<Order>& order,
                    Panels& panels, const std::function<Matrices(const Strides&)>& matrices_in);

}  // namespace plait::cpu
