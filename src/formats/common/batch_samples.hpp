// Some ops have a definition only for known sizes. An exporter writes such a graph for three sizes
// of the batch. Two of them give each constant as a linear function of the size, and the third must
// bear that out.
#pragma once

#include <array>
#include <optional>

#include "plait/model.hpp"

namespace plait {

/// Sizes that few other axes have. One is even, and the last lies beyond the likely thresholds.
inline constexpr std::array<std::int64_t, 3> sample_batches{13, 22, 263};

bool is_open(const TensorSpec& spec);
bool only_batch_is_open(const TensorSpec& spec);

bool same_elements(const Tensor& a, const Tensor& b);

/// start + slope · x, in float64 or int64.
struct Line {
  Tensor start;
  Tensor slope;
};

/// How a constant follows the batch.
struct Trend {
  /// Its x is the batch, unless there is a `length`.
  Line values;
  /// For a constant that repeats or counts along an axis which is as long as the batch makes it.
  /// The x of `values` is then the position, in a tensor of the shape `along`.
  std::optional<Line> length{};
  Shape along{};
};
/// What gives each of `seen` for the batch of its sample, if anything does.
std::optional<Trend> trend_of(const Tensors& seen);

}  // namespace plait
