// The forms in which a device gets quantised layers. Only the compiler makes them. Those without a
// definition it makes only for a device that claims them.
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

/// (a, b; format): the sums of a's rows of codes times b's, which are constant-foldable. Both are
/// uint8, and hold the bytes of `format`. The result is int32 for int8, and otherwise float32.
extern const Op code_matmul_op;

namespace block_product {
/// All but `x` are constant-foldable, and have a row for each column of the result. `bytes` holds
/// whole blocks of unsigned codes, from the lowest bits up. `scales` has a float32 for each block.
/// `zero_points` has a uint8 or a float32 for each, or else is one number.
enum Input : std::uint8_t { x, bytes, scales, zero_points };
}  // namespace block_product

/// (those inputs; block_size, bits, may_round): linear() with the weights (code - zero) · scale.
/// With `may_round`, a kernel may first round each block of `x` to 8-bit codes.
extern const Op block_product_op;
/// The scales of such a call as float16, if they were widened from that. Otherwise undefined.
Tensor half_scales_of(const Call& product);

/// (x): x itself. It is not constant-foldable, so weights are unpacked in each run, and stay packed
/// in between.
extern const Op unfolded_op;

/// (codes; dtype, length): integers of up to 8 bits, as bytes of int8 or uint8. If only one of the
/// dtypes is signed, the codes move by code_offset(). The last axis is padded to `length` codes,
/// and then those of up to 4 bits are packed in pairs.
extern const Op code_bytes_op;
Tensor code_bytes(const Tensor& codes, DType dtype, std::int64_t length);
/// The inverse, for codes of this type.
Tensor from_code_bytes(const Tensor& bytes, const Type& codes);
/// 4 or 8: the bits that each takes in code_bytes().
int packed_bits(DType codes);
int code_offset(DType codes, DType bytes);

/// (codes, table): the table's entry for each code. Both are uint8, and the table has 256.
extern const Op lookup_op;

}  // namespace plait
