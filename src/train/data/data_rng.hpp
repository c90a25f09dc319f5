// Random numbers for loading data. They follow from a key alone, so loader threads leave the
// process's stream to the model. The standard fixes the engine's numbers but not its
// distributions', so those are written here: a checkpoint resumes alike with any C++ library.
#pragma once

#include <cstdint>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace plait {

class DataRng {
 public:
  /// Each `lane` under one key has numbers of its own.
  DataRng(std::uint64_t key, std::int64_t lane) : engine_(std::mt19937_64(key)() + lane) {}

  /// From 0 up to but without `count`.
  std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(engine_() % count); }
  double between(double low, double high) {
    return low + (high - low) * (static_cast<double>(engine_() >> 11U) * 0x1p-53);
  }

 private:
  std::mt19937_64 engine_;
};

inline std::vector<std::int64_t> in_order(std::int64_t count) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// It takes the lane -1, which leaves one to each example.
inline std::vector<std::int64_t> shuffled(std::int64_t count, std::uint64_t key) {
  DataRng rng(key, -1);
  std::vector<std::int64_t> order = in_order(count);
  for (std::int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[rng.below(i + 1)]);
  return order;
}

}  // namespace plait
