// Where the sums of an integer product go, and what happens to them on the way.
#pragma once

#include <optional>

#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/codes.hpp"

namespace plait::cpu {

class IntegerResult {
 public:
  IntegerResult(const Call& product, Lowering& lowering, const Order& order);

  [[nodiscard]] float a_zero(Buffers buffers) const { return *floats(a_zero_, buffers); }
  /// Writes a block that starts at `first`. `sums` says where it lies, and how to correct it.
  void write(Buffers buffers, simd::Sums sums, TileSize first) const;
  /// Emits `body`, which reads `operands` and writes this result.
  void emit(Lowering& lowering, std::function<void(Buffers)> body,
            std::vector<Operand> operands) const;

 private:
  Operand a_zero_;
  Operand b_zero_;
  Operand bias_;
  Operand scale_;
  Operand shift_;
  /// Floats may have an epilogue.
  std::optional<Result> floats_;
  Rows integers_;
  simd::Finish bounds_;
  float zero_;
  Rows residual_;
  ResidualSum sum_{};
};

}  // namespace plait::cpu
