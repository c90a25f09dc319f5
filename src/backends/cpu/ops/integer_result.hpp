// Where the sums of an integer product go, and what happens to them on the way.
#pragma once

#include <optional>

#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/codes.hpp"

namespace plait::cpu {

inline constexpr std::int64_t codes_in_a_word = 4;
/// With more terms, a sum may overflow.
inline constexpr std::int64_t most_integer_terms = 1 << 15;

class IntegerResult {
 public:
  IntegerResult(const Call& product, Lowering& lowering, const Order& order);

  [[nodiscard]] std::uint8_t a_zero(Buffers buffers) const {
    return static_cast<std::uint8_t>(*floats(a_zero_, buffers));
  }
  [[nodiscard]] bool has_filter_zeros() const { return b_zero_.defined(); }
  /// Writes a block that starts at `first`. `sums` says where it lies, and has `a_zero`.
  /// `inputs` is needed only if has_filter_zeros().
  void write(Buffers buffers, simd::Sums sums, const simd::InputSums& inputs, TileSize first) const;
  /// Emits `body`, which reads `operands` and writes this result.
  void emit(Lowering& lowering, std::function<void(Buffers)> body,
            std::vector<Operand> operands) const;

 private:
  Operand a_zero_;
  Operand b_zero_;
  Operand filter_sums_;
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
