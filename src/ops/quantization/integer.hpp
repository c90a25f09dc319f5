// The forms in which a device with integer kernels gets quantised layers. Only the compiler makes
// them, and only for such a device, so they have no definitions.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

namespace integer_product {
/// `a` is uint8, and `a_zero` is one number. `b` is int8 and constant-foldable, with a filter on
/// each row. The others are float32, with one number in all or one for each filter. `residual` is
/// optional.
enum Input : std::uint8_t { a, b, a_zero, b_zero, bias, scale, shift, residual };
}  // namespace integer_product

/// A second quantisation: round((code - zero) · own + (residual - residual_zero) · other) + zero of
/// this struct, within its bounds.
struct ResidualSum {
  float own;
  float other;
  float residual_zero;
  float lowest;
  float highest;
  float zero;
};

/// (those inputs; dtype, lowest, highest, zero, and for a convolution its attributes):
/// y = (Σ (a - a_zero) · (b - b_zero) + bias) · scale + shift, where the sum is exact. A uint8
/// result is round(y) + zero, within [lowest, highest]. An int32 result is the sum alone.
/// With the codes `residual`, the attribute "sum" lists a ResidualSum.
extern const Op integer_product_op;
inline bool convolves(const Call& product) { return product.has("groups"); }

namespace block_product {
/// All but `x` are constant-foldable, and have a row for each column of the result. `bytes` holds
/// whole blocks of unsigned codes, from the lowest bits up. The others have a float32 for each
/// block.
enum Input : std::uint8_t { x, bytes, scales, zero_points };
}  // namespace block_product

/// (those inputs; block_size, bits): linear() with the weights (code - zero) · scale.
extern const Op block_product_op;

/// (codes, table): the table's entry for each code. Both are uint8, and the table has 256.
extern const Op lookup_op;

}  // namespace plait
