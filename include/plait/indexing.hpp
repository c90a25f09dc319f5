// NumPy's subscripts: index(x, {0, Slice{.stop = 3}, newaxis}) is x[0, :3, None].
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plait/error.hpp"
#include "plait/tensor.hpp"

namespace plait {

/// A subscript does not fit its tensor.
class IndexError : public Error {
 public:
  using Error::Error;
};

struct Slice {
  std::optional<TensorLike> start{};
  std::optional<TensorLike> stop{};
  std::int64_t step = 1;
};

struct NewAxis {};
struct Ellipsis {};
inline constexpr NewAxis newaxis{};
inline constexpr Ellipsis ellipsis{};

/// A tensor holds indices, or is a mask of bools. A mask decides the shape of the result, which
/// a Model can follow, and compile() cannot.
using Subscript = std::vector<std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>>;

/// A view, unless the subscript has a tensor.
Tensor index(const Tensor& x, const Subscript& subscript);
/// x, with `value` broadcast to the places that index() would read. Where an index repeats, the
/// last wins. One mask with a value of rank 0 works in compile() too.
Tensor index_put(const Tensor& x, const Subscript& subscript, const TensorLike& value);

/// For each axis, the positions of the elements that are not zero.
Tensors nonzero(const Tensor& x);

}  // namespace plait
