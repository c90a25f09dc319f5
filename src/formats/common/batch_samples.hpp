// Some ops can be decomposed only for static sizes. To export such a graph with a dynamic batch, an
// exporter writes it for three batch sizes. The first two fit each constant as a linear function of
// the batch size, and the third checks the fit.
#pragma once

#include <array>
#include <optional>

#include "plait/model.hpp"

namespace plait {

/// Sizes that other axes rarely have. One is even, and the last exceeds any likely size threshold.
inline constexpr std::array<std::int64_t, 3> sample_batches{13, 22, 263};

bool is_open(const TensorSpec& spec);
bool only_batch_is_open(const TensorSpec& spec);

bool same_elements(const Tensor& a, const Tensor& b);

/// start + slope · x, in float64 or int64.
struct Line {
  Tensor start;
  Tensor slope;
};

/// How a constant depends on the batch size.
struct Trend {
  /// The line's x is the batch size, unless there is a `length`.
  Line values;
  /// Set for a constant that repeats or counts along an axis whose length depends on the batch
  /// size. The x of `values` is then the position along that axis, in a tensor of the shape
  /// `along`.
  std::optional<Line> length{};
  Shape along{};
};
/// The trend that reproduces `seen`, which has a tensor for each of sample_batches, if one exists.
std::optional<Trend> trend_of(const Tensors& seen);

}  // namespace plait
