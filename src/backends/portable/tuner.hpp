// Chooses the tile size of a Gemm, and into how many parts its depth is split.
#pragma once

#include "backends/portable/context.hpp"
#include "backends/portable/tiles.hpp"

namespace plait::portable {

class Tuner {
 public:
  struct Choice {
    Tile tile;
    std::int64_t splits = 1;
  };

  explicit Tuner(Context& context);

  /// Empty if no tile fits the device.
  std::optional<Choice> choose(const Gemm& gemm);

 private:
  [[nodiscard]] double rate_of(const Tile& tile) const;

  Context& context_;
  /// The tiles that fit the device, the smallest first.
  std::vector<Tile> tiles_;
  /// For each tile, the multiplications per second. They are measured for the first large Gemm.
  std::once_flag measured_;
  std::vector<double> rates_;
};

}  // namespace plait::portable
