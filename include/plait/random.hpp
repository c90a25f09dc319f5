// Random numbers. Each call takes the next key from the one global RNG, and each element is a hash
// of that key and its position. So the numbers are the same on every device, eager or compiled, and
// a compiled function draws new ones in each call.
#pragma once

#include <cstdint>

#include "plait/creation.hpp"

namespace plait {

/// Seeds the global RNG. A process starts as if seeded with 0.
void seed(std::uint64_t value);
/// The state of the global RNG, to save in a checkpoint.
std::uint64_t get_rng_state();
/// Restores a state from get_rng_state().
void set_rng_state(std::uint64_t state);

/// Uniform from `low` up to but excluding `high`, as far as the dtype's rounding allows.
Tensor uniform(const Ints& shape, double low = 0, double high = 1,
               const TensorOptions& options = {});
Tensor normal(const Ints& shape, double mean = 0, double std = 1,
              const TensorOptions& options = {});
/// The normal distribution, truncated to the values from `low` to `high`.
Tensor truncated_normal(const Ints& shape, double mean = 0, double std = 1, double low = -2,
                        double high = 2, const TensorOptions& options = {});
/// Integers from `low` up to but excluding `high`. The default dtype is int64.
Tensor randint(std::int64_t low, std::int64_t high, const Ints& shape,
               const TensorOptions& options = {});
/// 0 to `count` - 1, in a random order.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

/// Uniform from 0 up to but excluding 1.
inline Tensor rand(const Ints& shape, const TensorOptions& options = {}) {
  return uniform(shape, 0, 1, options);
}
/// The standard normal distribution.
inline Tensor randn(const Ints& shape, const TensorOptions& options = {}) {
  return normal(shape, 0, 1, options);
}

/// If `training`, zeroes each element with probability `p`, and divides the rest by 1 - p.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace plait
