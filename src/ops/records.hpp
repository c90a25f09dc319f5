// The records of the ops that passes and back ends match on. Other records are private to their
// family's file. Signatures read (inputs; attributes), and inputs in brackets are optional.
#pragma once

#include "core/graph/identity.hpp"
#include "core/graph/op.hpp"

namespace plait {

// The scalar table. Operands broadcast and share one dtype, except for the condition of `where` and
// for a float32 constant in half-precision arithmetic.
extern const Op add_op, subtract_op, multiply_op, divide_op, pow_op, maximum_op, minimum_op;
extern const Op negative_op, abs_op, square_op, reciprocal_op, sqrt_op, rsqrt_op, exp_op, log_op;
extern const Op tanh_op, erf_op, isnan_op, equal_op, not_equal_op, less_op, less_equal_op, where_op;
extern const Op relu_op, sigmoid_op, silu_op, gelu_op, gelu_tanh_op, hardswish_op;
/// (x, lowest, highest)
extern const Op clip_op;
extern const Op hardsigmoid_op, hardtanh_op;
/// (x; dtype)
extern const Op astype_op;

extern const Op shape_of_op;
/// (start, stop, step; dtype)
extern const Op arange_op;
/// (the captures of each branch in turn, condition; then_branch, else_branch)
extern const Op if_op;

// Views.
extern const Op reshape_op, permute_op, broadcast_op, slice_op;

/// (x, part; the attributes of slice_op, whose steps are positive): x with that slice replaced.
extern const Op slice_scatter_op;

/// (x...; axis)
extern const Op concat_op;
/// (x, fill; before, after, step): places x at offset `before`, with its elements `step` apart, in
/// a tensor that is otherwise the constant `fill`.
extern const Op pad_op;
/// The layout of input `part` of a concat or a pad, inside a result with the layout `whole`.
Layout layout_of_part(const Call& call, std::size_t part, const Layout& whole);
/// (x, indices; axis): take_along_axis().
extern const Op gather_op;
/// (x, indices, updates; axis), where x is 32 or 64 bits wide.
extern const Op scatter_add_op;
/// (x, indices, updates; axis): put_along_axis().
extern const Op put_op;
/// The same as a primitive. It skips indices outside [0, size), and the updates of equal indices
/// must be equal, since any of them may win.
extern const Op unchecked_put_op;
/// A call of put_op in terms of unchecked_put_op. Undefined if x would have to broadcast.
Tensor as_unchecked_put(const Call& put);
/// (indices; count): checked_indices().
extern const Op checked_indices_op;

/// nonzero() as one tensor of [axes, count].
Tensor nonzero_table(const Tensor& x);

enum class Reducer : std::uint8_t { sum, prod, max, min };
/// (x; reducer, axes). The axes are kept, with size 1.
extern const Op reduce_op;
/// The scalar op that combines two elements, and the result of an empty reduction.
const Op& combiner_of(Reducer reducer);
Scalar identity_of(Reducer reducer, DType dtype);
/// (x; axes). The axes are kept.
extern const Op mean_op;
extern const Op cumulative_sum_op, argsort_op;

/// (a, b), of one dtype and of rank 2 or more. Batch axes broadcast.
extern const Op matmul_op;
/// (x, weight; groups, and the attributes that window_of() reads). A bias is a separate add.
extern const Op convolution_op;
/// (x; count_include_pad, and the attributes that window_of() reads)
extern const Op max_pool_op, avg_pool_op;
/// Inputs (dy, weight) and (x, dy). Attributes: groups, and those that window_of_adjoint() reads.
extern const Op convolution_input_gradient_op, convolution_weight_gradient_op;
/// (x, dy; the attributes of the pooling)
extern const Op max_pool_gradient_op;

/// (inputs...; .source, entry, blocks, threads): run_kernel(). `blocks` and `threads` have three
/// axes.
extern const Op user_kernel_op;

/// (): the next key of the stream of random numbers, a uint64 on the CPU.
extern const Op draw_key_op;
/// (key; shape, dtype): uniform float32 or float64 in [0, 1), or any uint64.
extern const Op random_op;

/// (x; axis)
extern const Op softmax_op;
/// (x, [weight, [bias]]; axis, eps). Weight and bias have the shape of the axes from `axis` on.
extern const Op layer_norm_op, rms_norm_op;
/// (x, weight, bias; groups, eps), where a scalar means an absent parameter.
extern const Op group_norm_op;
/// (x, mean, variance, weight, bias; eps), with fixed statistics.
extern const Op batch_norm_op;
/// A call of batch_norm_op as x · scale + shift, with one scale and one shift for each channel.
struct Affine {
  Tensor scale;
  Tensor shift;
};
Affine affine_form(const Call& batch_norm);
/// (query, key, value, [mask, [filled]]; scale, causal, zero_masked_rows, zero_nan_rows). The first
/// three are [batch, heads, length, size], with equal batch and heads. The mask has rank 4 and
/// their dtype, and one element for each key. It is broadcast to the scores and added to them, or
/// replaces them where the bools `filled`, which are laid out alike, are true. `causal` hides the
/// keys after a query's own position. A row of scores that are all -inf gets weights of zero if
/// `zero_masked_rows`. With `zero_nan_rows`, so does any row whose weights would be NaN.
/// The compiler may add KeyBounds, and the attribute `group`. With that, the keys and values have
/// fewer heads, each of which serves that many adjacent query heads.
extern const Op attention_op;
/// See grouped_attention() and update_cache().
extern const Op grouped_attention_op, update_cache_op;
/// (those of attention_op, dy): four numbers for each query, which a back end that claims the next
/// op fills as it likes. That op's definition does not read them.
extern const Op attention_statistics_op;
/// (those of attention_op, dy, statistics; its attributes, input): the gradient of one of the first
/// three.
extern const Op attention_gradient_op;

/// batch_norm() for a layer. When traced for a Model, it follows that Model's mode, not `training`.
/// The running statistics must be variables.
Tensor batch_norm_layer(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                        const Tensor& weight, const Tensor& bias, bool training, double momentum,
                        double eps);

/// dropout() for a layer, which follows a Model's mode in the same way.
Tensor dropout_layer(const Tensor& x, double p, bool training);

}  // namespace plait
