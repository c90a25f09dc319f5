// An element-wise kernel of simple float32 arithmetic, such as batch norm, an optimiser's update or
// a blend of gathered rows, translated for the accumulator machine of simd/chain.hpp.
#pragma once

#include <optional>

#include "backends/cpu/interpreter/simd/chain.hpp"
#include "backends/cpu/interpreter/tile.hpp"

namespace plait::cpu {

class Chain {
 public:
  /// Empty unless a Chain can run the kernel along its last axis, and would beat the interpreter.
  static std::optional<Chain> of(const Kernel& kernel);

  /// `memory` has the tile of each of the kernel's accesses.
  void run(std::span<const Tile> memory, TileSize size) const;

 private:
  static constexpr std::size_t most_streams = 48;
  static constexpr std::size_t most_spills = 16;
  static constexpr std::size_t most_gathers = 8;

  /// The links' streams are the accesses, then the constants, then the spills.
  std::vector<simd::Link> links_;
  std::vector<float> constants_;
  /// Each picks whole rows.
  std::vector<Instruction> gathers_;
  std::size_t spills_ = 0;
};

}  // namespace plait::cpu
