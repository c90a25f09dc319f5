#include "nn/models/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace plait::nn {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

float slowed(float angle, double factor, double share) {
  return static_cast<float>(std::lerp(angle, angle / factor, std::clamp(share, 0.0, 1.0)));
}

}  // namespace

// In float32, as models are trained: at a late position, the last bit of an angle matters.
RopeFrequencies::RopeFrequencies(std::int64_t head_size, double base) : base(base) {
  for (std::int64_t i = 0; i + 1 < head_size; i += 2) {
    angles.push_back(1 / std::pow(static_cast<float>(base),
                                  static_cast<float>(i) / static_cast<float>(head_size)));
  }
}

void RopeFrequencies::scale_linearly(double factor) {
  for (float& angle : angles) angle = slowed(angle, factor, 1);
}

void RopeFrequencies::scale_as_llama3(const Blend& blend) {
  for (float& angle : angles) {
    const double turns = blend.original_context * angle / full_turn;
    angle = slowed(angle, blend.factor,
                   (blend.fast_turns - turns) / (blend.fast_turns - blend.slow_turns));
  }
}

void RopeFrequencies::scale_as_yarn(const Blend& blend, bool truncates) {
  const auto pairs = static_cast<double>(angles.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(blend.original_context / (turns * full_turn)) / std::log(base);
  };
  const double fast = pair_with(blend.fast_turns);
  const double slow = pair_with(blend.slow_turns);
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, (2 * pairs) - 1);
  constexpr double least_span = 0.001;
  for (double i = 0; float& angle : angles)
    angle =
        slowed(angle, blend.factor, (i++ - first) / (first == last ? least_span : last - first));
  amplitude = yarn_amplitude(blend.factor);
}

double yarn_amplitude(double factor, double weight) {
  return factor <= 1 ? 1 : (0.1 * weight * std::log(factor)) + 1;
}

}  // namespace plait::nn
