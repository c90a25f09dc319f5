// Random numbers. Each call takes the next key of the process's one stream, and its elements are a
// hash of that key and their position. So they are the same on every device, eager or compiled, and
// a compiled function draws anew in each call.
#pragma once

#include <cstdint>

#include "plait/creation.hpp"

namespace plait {

/// Restarts the stream. A process starts as if seeded with 0.
void seed(std::uint64_t value);
/// Where the stream stands, for a checkpoint to hold.
std::uint64_t get_rng_state();
void set_rng_state(std::uint64_t state);

/// From `low` up to but without `high`, as far as the dtype's rounding allows.
Tensor uniform(const Ints& shape, double low = 0, double high = 1,
               const TensorOptions& options = {});
Tensor normal(const Ints& shape, double mean = 0, double std = 1,
              const TensorOptions& options = {});
/// The normal distribution between the values `low` and `high`.
Tensor truncated_normal(const Ints& shape, double mean = 0, double std = 1, double low = -2,
                        double high = 2, const TensorOptions& options = {});
/// Integers from `low` up to but without `high`; int64 by default.
Tensor randint(std::int64_t low, std::int64_t high, const Ints& shape,
               const TensorOptions& options = {});
/// 0 to `count` - 1, in a random order.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

inline Tensor rand(const Ints& shape, const TensorOptions& options = {}) {
  return uniform(shape, 0, 1, options);
}
inline Tensor randn(const Ints& shape, const TensorOptions& options = {}) {
  return normal(shape, 0, 1, options);
}

/// In training, zeroes each element with the probability `p`, and divides the rest by 1 - p.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace plait
