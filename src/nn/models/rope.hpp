// The frequencies of rotary position embedding, and the ways of stretching them over a longer
// context than a model was first trained on.
#pragma once

#include <cstdint>
#include <vector>

namespace plait::nn {

struct RopeFrequencies {
  RopeFrequencies() = default;
  RopeFrequencies(std::int64_t head_size, double base);

  void scale_linearly(double factor);

  /// A pair that turns fewer than `slow_turns` times in the original context is slowed by `factor`,
  /// one that turns more than `fast_turns` times is kept, and those in between are blended.
  struct Blend {
    double factor;
    double original_context;
    double slow_turns;
    double fast_turns;
  };
  /// It blends by the number of turns.
  void scale_as_llama3(const Blend& blend);
  /// It blends by the index of the pair, between whole indices if `truncates`.
  void scale_as_yarn(const Blend& blend, bool truncates);

  double base = 0;
  /// For each pair of a head, the angle from one position to the next.
  std::vector<float> angles;
  /// It multiplies the sines and cosines.
  double amplitude = 1;
};

/// YaRN's amplitude for a context that is `factor` times as long.
double yarn_amplitude(double factor, double weight = 1);

}  // namespace plait::nn
