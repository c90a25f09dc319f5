// For importers whose rules rely on ranks: ops on tensors with open sizes, which forget nothing
// that is known of their results.
#pragma once

#include <limits>

#include "ops/support.hpp"

namespace plait {

/// The bound of a slice that goes on to the end.
inline constexpr std::int64_t open_end = std::numeric_limits<std::int64_t>::max();

// These two pass their input on, and are gone once the sizes are known.

/// x, with the rank and the sizes of `shape` where it does not know its own. It is an error, now or
/// at replay, if x has others.
Tensor with_shape(const Tensor& x, const Shape& shape);
/// x, provided that the integer `number` lies from `lowest` to `highest`. If not, the error is
/// `message`, with the number in the place of a "{}" at its end.
Tensor provided_that(const Tensor& x, const Tensor& number, std::int64_t lowest,
                     std::int64_t highest, const std::string& message);

inline Tensor int64_tensor(std::int64_t value) { return scalar_tensor(value, DType::int64); }

/// The size of an axis as a tensor of rank 0, which is at hand unless the size is open.
inline Tensor extent(const Tensor& x, int axis) {
  const std::int64_t size = x.shape(axis);
  return size != unknown_dim ? int64_tensor(size) : take(shape_of(x), int64_tensor(axis));
}

/// x, reshaped or broadcast to the shape of `model`.
inline Tensor reshaped_like(const Tensor& x, const Tensor& model) {
  return with_shape(reshape(x, shape_of(model)), model.shape());
}
inline Tensor broadcast_like(const Tensor& x, const Tensor& model) {
  return with_shape(broadcast_to(x, shape_of(model)), model.shape());
}

/// A vector, shaped to run along `axis` of a tensor of the given rank.
inline Tensor along(int axis, int rank, const Tensor& values) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = -1;
  return reshape(values, shape);
}

}  // namespace plait
