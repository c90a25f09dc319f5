// Casts to and from the narrow dtypes. They are defined on bits, so no kernel knows those dtypes.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

struct NarrowOptions {
  /// For float8_e8m0fnu. The other floats round to the nearest even.
  enum class Rounding : std::uint8_t { nearest, up, down };

  /// A float beyond the range becomes the largest, and not infinity or NaN. Integers wrap around.
  bool saturate = false;
  Rounding rounding = Rounding::nearest;
};
Tensor narrowed(const Tensor& x, DType dtype, const NarrowOptions& options = {});
/// x as its unpacked_dtype().
Tensor unpacked(const Tensor& x);

}  // namespace plait
