#pragma once

#include "plait/tensor.hpp"

namespace plait {

struct RotaryOptions {
  /// How many elements of each head are rotated, from the first on.
  std::int64_t size = 0;
  /// Whether an element is paired with its neighbour, or with its counterpart in the other half.
  bool interleaved = false;
  /// [batch, length]. If given, they select rows of tables that are [positions, pairs].
  Tensor position_ids{};
};

/// Rotates pairs of elements of x, which is [batch, heads, length, size]. The tables are
/// [batch, length, pairs]. The size of a head must be known.
Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const RotaryOptions& options);

/// The rotation itself, of [..., 2, pairs]. Swapping the halves is a view, so it is one kernel.
Tensor rotate_halves(const Tensor& halves, const Tensor& cosines, const Tensor& sines);

}  // namespace plait
