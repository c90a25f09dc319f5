// Each random number is a hash of the seed and its position in the stream (SplitMix64, of Steele,
// Lea and Flood). So a tensor only reserves a range of positions, and is filled with no lock held.
#include "nn/initial.hpp"

#include <atomic>
#include <span>

#include "core/node.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

/// SplitMix64's step, 2^64 divided by the golden ratio, and its finaliser.
constexpr std::uint64_t step = 0x9e3779b97f4a7c15;
constexpr std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// A float holds this many bits exactly.
constexpr int sample_bits = 24;

std::atomic<std::uint64_t>& position() {
  static std::atomic<std::uint64_t> next{mix(0)};
  return next;
}

}  // namespace

// Hashing the seed puts the streams of neighbouring seeds far apart.
void seed(std::uint64_t value) { position() = mix(value); }

Tensor nn::uniform_weights(const Shape& shape, double bound) {
  const Tensor weights = allocate_tensor(shape, DType::float32);
  const std::span values(mutable_data<float>(weights), weights.size());
  const auto scale = static_cast<float>(bound / (1 << (sample_bits - 1)));
  std::uint64_t counter = position().fetch_add(values.size() * step);
  for (float& value : values) {
    counter += step;
    const std::int64_t sample = static_cast<std::int64_t>(mix(counter)) >> (64 - sample_bits);
    value = static_cast<float>(sample) * scale;
  }
  return weights.to(get_device());
}

}  // namespace plait
