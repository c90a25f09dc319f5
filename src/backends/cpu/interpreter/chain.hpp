// A map of plain float32 arithmetic, such as batch norm or an optimiser's update, as a program for
// the machine of simd/chain.hpp.
#pragma once

#include <optional>

#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/simd/chain.hpp"

namespace plait::cpu {

class Chain {
 public:
  /// There is none unless it can run the kernel, along the last axis, and would be the faster.
  static std::optional<Chain> of(const Kernel& kernel);

  /// `memory` has the tile of each of the kernel's accesses.
  void run(std::span<const Tile> memory, TileSize size) const;

 private:
  static constexpr std::size_t most_streams = 48;
  static constexpr std::size_t most_spills = 16;

  /// Their streams are the accesses, then the constants, then the spills.
  std::vector<simd::Link> links_;
  std::vector<float> constants_;
  std::size_t spills_ = 0;
};

}  // namespace plait::cpu
