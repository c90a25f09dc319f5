// Ops that move elements without changing them. Negative axes and indices count from the end.
// Results are views, which share memory with their input, wherever strides can express them.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// The shape as an int64 vector on the CPU. It also works for a shape that is not known yet.
Tensor shape_of(const Tensor& x);

/// The same bits, reinterpreted as another dtype of the same width. It has no gradient.
Tensor bitcast(const Tensor& x, DType dtype);

/// The same elements in another shape. One size may be -1, and is then inferred.
Tensor reshape(const Tensor& x, const Ints& shape);
/// Merges the axes from `start_axis` to `end_axis`, both included.
Tensor flatten(const Tensor& x, int start_axis = 0, int end_axis = -1);
/// Removes the given axes, which must have size 1. By default it removes all axes of size 1.
Tensor squeeze(const Tensor& x, const Ints& axes = {});
/// Inserts axes of size 1 at the given positions of the result.
Tensor expand_dims(const Tensor& x, const Ints& axes = 0);
/// PyTorch's name for expand_dims().
inline Tensor unsqueeze(const Tensor& x, int axis) { return expand_dims(x, axis); }
/// Reorders the axes. By default it reverses them.
Tensor permute_dims(const Tensor& x, const Ints& axes = {});
/// Swaps two axes.
Tensor transpose(const Tensor& x, int axis_a, int axis_b);
/// Swaps the last two axes.
Tensor matrix_transpose(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Ints& shape);
/// broadcast_to(), where -1 keeps a size as it is.
Tensor expand(const Tensor& x, const Ints& shape);
/// Sums over the axes along which `shape` broadcasts to x: the adjoint of broadcast_to().
Tensor sum_to_shape(const Tensor& x, const Ints& shape);

struct SliceOptions {
  /// The axes to slice. The default is 0, 1, 2, ...
  Ints axes{};
  /// The default is 1 on each axis.
  Ints steps{};
};
/// Python's x[start:stop:step] on each axis. Bounds are clamped, so to slice to the end, pass the
/// largest or the smallest int64.
Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops,
             const SliceOptions& options = {});
/// x, with the slice that slice() would read replaced by `part`, which has the slice's shape.
Tensor slice_scatter(const Tensor& x, const Tensor& part, const Ints& starts, const Ints& stops,
                     const SliceOptions& options = {});
/// Reverses the given axes. By default it reverses all of them.
Tensor flip(const Tensor& x, const Ints& axes = {});
/// Sliding windows of `size` elements, `step` apart. In the result, `axis` indexes the windows, and
/// a new last axis indexes the elements of each.
Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step,
              std::int64_t dilation = 1);

/// Joins tensors along an existing axis.
Tensor concat(const Tensors& tensors, int axis = 0);
/// Joins tensors along a new axis.
Tensor stack(const Tensors& tensors, int axis = 0);
/// Cuts `axis` into pieces of the given sizes, which add up to its length.
Tensors split(const Tensor& x, const std::vector<std::int64_t>& sizes, int axis = 0);
/// Repeats x the given number of times along each axis.
Tensor tile(const Tensor& x, const Ints& repetitions);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };
struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The fill value for PadMode::constant.
  Scalar value{};
};
/// As in PyTorch, `pads` holds a (before, after) pair for the last axis, then for the one before
/// it, and so on. A negative amount crops.
Tensor pad(const Tensor& x, const Ints& pads, const PadOptions& options = {});

/// Zeroes the elements above diagonal `k` of the last two axes.
Tensor tril(const Tensor& x, const Ints& k = 0);
/// Zeroes the elements below diagonal `k` of the last two axes.
Tensor triu(const Tensor& x, const Ints& k = 0);

// In the ops below, an index out of range is an error on the CPU. On a GPU it reads zero and writes
// nothing.

/// Picks whole slices: `axis` is replaced by the axes of `indices`.
Tensor take(const Tensor& x, const Tensor& indices, int axis = 0);
/// Picks single elements. `indices` has the rank of x, and they broadcast on the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis = -1);
/// x, plus `updates` at the positions that take_along_axis() would read. Repeated indices add up.
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis = -1);

/// x, with `updates` at the positions that take_along_axis() would read. If an index repeats, the
/// last one wins.
Tensor put_along_axis(const Tensor& x, const Tensor& indices, const TensorLike& updates,
                      int axis = -1);

/// PyTorch's form of take_along_axis(). Nothing broadcasts: `indices` covers a corner of x.
Tensor gather(const Tensor& x, int axis, const Tensor& indices);
/// PyTorch's form of put_along_axis(). Nothing broadcasts: `indices` covers a corner of x, and of
/// `updates`.
Tensor scatter(const Tensor& x, int axis, const Tensor& indices, const TensorLike& updates);

/// For each of `count` partitions, the slices of x that have its number in `partitions`, in order.
/// The shape of `partitions` is a prefix of the shape of x.
Tensors dynamic_partition(const Tensor& x, const Tensor& partitions, std::int64_t count);
/// The inverse of dynamic_partition(): slice `indices[i][j...]` of the result is `parts[i][j...]`.
/// If an index repeats, the last one wins. A slice that no index names is zero.
Tensor dynamic_stitch(const Tensors& indices, const Tensors& parts);

/// int64 rows of `classes` elements along a new last axis, which are 1 at the label and 0
/// elsewhere.
Tensor one_hot(const Tensor& labels, std::int64_t classes);

}  // namespace plait
