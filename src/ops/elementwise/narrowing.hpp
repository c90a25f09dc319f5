// Casts to and from the storage-only dtypes (float8, int4 and the like). They are written as bit
// operations, so no kernel needs to know these dtypes.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

struct NarrowOptions {
  /// Only for float8_e8m0fnu. The other floats round to nearest even.
  enum class Rounding : std::uint8_t { nearest, up, down };

  /// A float beyond the range becomes the largest finite value, not infinity or NaN. Integers wrap
  /// around.
  bool saturate = false;
  Rounding rounding = Rounding::nearest;
};
Tensor narrowed(const Tensor& x, DType dtype, const NarrowOptions& options = {});
/// x cast to its unpacked_dtype().
Tensor unpacked(const Tensor& x);

}  // namespace plait
