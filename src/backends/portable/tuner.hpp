// Chooses the tile of a Product, and into how many parts its depth is split.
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

  /// There is none if the device can hold no tile.
  std::optional<Choice> choose(const Product& product);

 private:
  [[nodiscard]] double rate_of(const Tile& tile) const;

  Context& context_;
  /// Those that the device can hold, the smallest first.
  std::vector<Tile> tiles_;
  /// For each, the multiplications in a second. They are measured for the first large product.
  std::once_flag measured_;
  std::vector<double> rates_;
};

}  // namespace plait::portable
