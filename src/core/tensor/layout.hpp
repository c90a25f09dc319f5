// Arithmetic on shapes and strides.
#pragma once

#include <optional>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// Where a tensor's elements lie in a block of memory, in elements.
struct Layout {
  Strides strides;
  std::int64_t offset = 0;
  bool operator==(const Layout&) const = default;
};

/// The axes of a tensor in memory, from the outermost to the innermost.
using Order = std::vector<int>;

/// NumPy's limit. It bounds whatever loops or recurses over axes.
inline constexpr std::size_t most_tensor_axes = 64;
/// It leaves room for the widest dtype, so that no stride or size in bytes can overflow.
inline constexpr std::int64_t most_tensor_elements = (std::int64_t{1} << 57) - 1;

/// The product of the sizes, or `unknown_dim` if one is dynamic. Throws for a negative size, and
/// beyond the limits above, for which an empty or dynamic axis counts as 1. It validates the shape
/// of every new node.
std::int64_t element_count(const Shape& shape);
std::size_t byte_size(DType dtype, std::int64_t count = 1);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Resolves a negative axis. Throws if it is out of range.
int normalize_axis(std::int64_t axis, std::size_t rank);
/// NumPy's rule, extended to dynamic sizes. Throws if the shapes are incompatible.
Shape broadcast_shapes(const Shape& a, const Shape& b);

Order row_major(std::size_t rank);
/// Axis 1 innermost: NHWC for an NCHW shape.
Order channels_last(std::size_t rank);
/// The order in which `strides` lay out the axes. Axes of size 1 or stride 0 keep their place.
Order order_of(const Shape& shape, const Strides& strides);
/// Sizes or strides, rearranged so that the one for the outermost axis comes first.
Shape arranged_by(const Shape& values, const Order& order);

Strides dense_strides(const Shape& shape, const Order& order);
Strides dense_strides(const Shape& shape);
/// Whether the strides address the same elements, ignoring axes of size 1.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);
/// The strides of a view that is broadcast to `target`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);
/// The strides of a view that is reshaped to `target`. Empty if that needs a copy.
std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target);

/// The lowest and the highest element offset that the strides reach from the first element.
/// reach_of() throws if one is more than `most_tensor_elements` away.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};
Reach reach_of(const Shape& shape, const Strides& strides);

}  // namespace plait
