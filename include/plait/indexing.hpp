// NumPy's subscripts: index(x, {0, Slice{.stop = 3}, newaxis}) is x[0, :3, None].
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plait/error.hpp"
#include "plait/tensor.hpp"

namespace plait {

/// Thrown when a subscript does not fit its tensor.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// Python's start:stop:step.
struct Slice {
  std::optional<TensorLike> start{};
  std::optional<TensorLike> stop{};
  std::int64_t step = 1;
};

struct NewAxis {};
struct Ellipsis {};
/// Python's None in a subscript, which inserts an axis of size 1.
inline constexpr NewAxis newaxis{};
/// Python's `...` in a subscript, which stands for all axes that are not otherwise indexed.
inline constexpr Ellipsis ellipsis{};

/// A tensor in a subscript holds indices, or is a mask of bools. With a mask, the result's shape
/// depends on data. A Model supports that, but compile() does not.
using Subscript = std::vector<std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>>;

/// x[subscript]. The result is a view, unless the subscript contains a tensor.
Tensor index(const Tensor& x, const Subscript& subscript);
/// x, with `value` broadcast to the positions that index() would read. If an index repeats, the
/// last one wins. A single mask with a value of rank 0 also works in compile().
Tensor index_put(const Tensor& x, const Subscript& subscript, const TensorLike& value);

/// For each axis, the positions of the elements that are not zero.
Tensors nonzero(const Tensor& x);

}  // namespace plait
