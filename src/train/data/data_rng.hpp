// The RNG for loading data. Its numbers depend only on a key, so loader threads leave the global
// stream to the model. The C++ standard specifies the engine's output but not that of its
// distributions, so those are written here: a checkpoint resumes identically with any standard
// library.
#pragma once

#include <cstdint>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace plait {

class DataRng {
 public:
  /// Each `lane` of one key is an independent stream.
  DataRng(std::uint64_t key, std::int64_t lane) : engine_(std::mt19937_64(key)() + lane) {}

  /// An integer in [0, count).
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

/// Uses lane -1, which leaves lane i to example i.
inline std::vector<std::int64_t> shuffled(std::int64_t count, std::uint64_t key) {
  DataRng rng(key, -1);
  std::vector<std::int64_t> order = in_order(count);
  for (std::int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[rng.below(i + 1)]);
  return order;
}

}  // namespace plait
