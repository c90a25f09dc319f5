// Ops on tensors with dynamic sizes that preserve all the known shape information, for importers
// whose rules rely on ranks.
#pragma once

#include <limits>

#include "ops/shape/sizes.hpp"
#include "ops/support.hpp"

namespace plait {

/// The stop of a slice that extends to the end of its axis.
inline constexpr std::int64_t open_end = std::numeric_limits<std::int64_t>::max();

// The next two ops return their input, and disappear from the graph once the sizes are known.

/// x, with its unknown rank or sizes filled in from `shape`. Throws, now or at replay, if the shape
/// of x contradicts `shape`.
Tensor with_shape(const Tensor& x, const Shape& shape);
/// x, with an assertion that the integer `number` is between `lowest` and `highest`, inclusive. The
/// error is `message`, with a trailing "{}" replaced by the number.
Tensor provided_that(const Tensor& x, const Tensor& number, std::int64_t lowest,
                     std::int64_t highest, const std::string& message);

/// x, reshaped or broadcast to the shape of `model`.
inline Tensor reshaped_like(const Tensor& x, const Tensor& model) {
  return with_shape(reshape(x, shape_of(model)), model.shape());
}
inline Tensor broadcast_like(const Tensor& x, const Tensor& model) {
  return with_shape(broadcast_to(x, shape_of(model)), model.shape());
}

/// Reshapes a vector so that it broadcasts along `axis` of a tensor of the given rank.
inline Tensor along(int axis, int rank, const Tensor& values) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = -1;
  return reshape(values, shape);
}

}  // namespace plait
