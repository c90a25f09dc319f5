// Where a claimed node's launch writes, and the element-wise ops that are fused into it.
#pragma once

#include "backends/cpu/interpreter/interpreter.hpp"
#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu {

/// A matrix whose columns are the innermost axis of `order`.
class Result {
 public:
  Result(Lowering& lowering, const Order& order, Epilogue::Abilities able = {});

  [[nodiscard]] float* at(Buffers buffers, std::int64_t row, std::int64_t column) const {
    return floats(y_, buffers) + (row * step_) + column;
  }
  /// The stride between rows.
  [[nodiscard]] std::int64_t step() const { return step_; }

  /// The part of the epilogue that kernels do in their registers.
  [[nodiscard]] simd::Finish finish(Buffers buffers) const;
  [[nodiscard]] bool has_rest() const { return rest_ != nullptr; }
  /// Runs the rest of the epilogue, on a block that has just been written.
  void complete(Buffers buffers, TileSize first, TileSize size) const {
    if (rest_) rest_->run_block(buffers, first, size);
  }

  /// Emits `body`, which reads `operands` and writes this result.
  void emit(Lowering& lowering, std::function<void(Buffers)> body,
            std::vector<Operand> operands) const;

 private:
  Operand bias_;
  Rows residual_;
  Operand y_;
  std::int64_t step_ = 0;
  float lowest_ = 0;
  float highest_ = 0;
  std::shared_ptr<const Interpreter> rest_;
};

}  // namespace plait::cpu
