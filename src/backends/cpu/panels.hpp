// The packed form of a product's right operand.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/product.hpp"

namespace plait::cpu {

/// A [depth, columns] matrix, cut into panels of nearly equal width that lie one after the other.
/// Each is row-major, and padded with zeros to whole vectors.
class Panels {
 public:
  Panels(std::int64_t depth, std::int64_t columns);

  [[nodiscard]] const simd::ProductKernel& kernel() const { return kernel_; }
  [[nodiscard]] std::int64_t depth() const { return depth_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  [[nodiscard]] std::int64_t count() const { return ceil_div(columns_, width_); }
  /// The floats in the packed matrix.
  [[nodiscard]] std::int64_t size() const { return depth_ * round_up(columns_, kernel_.lanes); }

  [[nodiscard]] std::int64_t first_column(std::int64_t panel) const { return panel * width_; }
  [[nodiscard]] std::int64_t columns_in(std::int64_t panel) const {
    return std::min(width_, columns_ - first_column(panel));
  }
  [[nodiscard]] std::int64_t offset(std::int64_t panel) const {
    return first_column(panel) * depth_;
  }

  /// Copies one panel of `source` to its place in `packed`.
  void pack(std::int64_t panel, const float* source, std::int64_t depth_step,
            std::int64_t column_step, float* packed) const;
  /// Computes the columns of one panel. `product` describes the whole matrices.
  void multiply(std::int64_t panel, simd::Product product) const;

 private:
  simd::ProductKernel kernel_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t width_;
};

/// A stack of matrices in memory.
struct Matrices {
  std::vector<std::int64_t> offsets;
  std::int64_t depth_step = 0;
  std::int64_t column_step = 0;
};

/// The matrices that `matrices_in` finds in `x`, packed one after the other: ahead of time if `x`
/// is fixed, and by a step of its own if not. It is given the strides of `x`, which are dense in
/// `order` if there is one.
Operand read_panels(Lowering& lowering, const Tensor& x, const std::optional<Order>& order,
                    const Panels& panels,
                    const std::function<Matrices(const Strides&)>& matrices_in);

}  // namespace plait::cpu
