// Gathers, scatters and other ops that select elements by index or position.
#include <algorithm>

#include "ops/composite.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/indexing/overwrite.hpp"

namespace plait {
namespace {

/// The iteration shape of a gather or a scatter: one point for each element that moves.
Shape points_of(const Call& call) {
  if (!is_integer(call.input(1).dtype()))
    fail("indices must be integers, not {}", to_string(call.input(1).dtype()));
  if (call.shape(0).size() != call.shape(1).size()) {
    fail("the indices {} must have the rank of the tensor {}", to_string(call.shape(1)),
         to_string(call.shape(0)));
  }
  Shape others = call.shape(0);
  const std::int64_t size = std::exchange(others[call.axis()], 1);
  Shape points = broadcast_shapes(others, call.shape(1));
  if (call.inputs().size() > 2) points = broadcast_shapes(points, call.shape(2));
  if (points.size() != others.size()) fail("the updates have more axes than the tensor");
  const std::int64_t count = element_count(points);
  if (size == 0 && count > 0) fail("an empty axis has no elements to index");
  return points;
}

Shape scattered_shape(const Call& call) {
  points_of(call);
  return call.shape(0);
}

/// This attribute is present only on calls where a negative index is an error.
constexpr std::string_view strict = "strict";

/// For reference kernels: the row-major offset in input 0 that each point refers to.
std::vector<std::int64_t> indexed_offsets(const Call& call, const Shape& points) {
  const Shape& shape = call.shape(0);
  Strides strides = broadcast_strides(shape, dense_strides(shape), points);
  const std::int64_t stride = std::exchange(strides[call.axis()], 0);
  std::vector<std::int64_t> offsets = offsets_of(points, {strides});
  const std::vector indices = elements_of<std::int64_t>(call.input(1), points);
  const bool wraps = wraps_indices(call);
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] += resolve_index(indices[i], shape[call.axis()], wraps) * stride;
  }
  return offsets;
}

Tensor expand_take(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& indices = call.input(1);
  const int axis = call.axis();
  if (const auto index = uniform_value(indices); index && indices.size() == 1) {
    const std::int64_t position =
        resolve_index(index->as<std::int64_t>(), x.shape(axis), wraps_indices(call));
    return reshape(slice(x, position, position + 1, {.axes = axis}), call.output().shape());
  }
  // Both operands get the rank of the result, so that the gather can fuse with its consumers.
  const int count = std::max(indices.ndim(), 1);
  Shape source = x.shape();
  source.insert(source.begin() + axis, count - 1, 1);
  Shape picks(source.size(), 1);
  std::ranges::copy(indices.shape(), picks.begin() + axis);
  Attributes attributes{{"axis", axis + count - 1}};
  if (!wraps_indices(call)) attributes.emplace_back(strict, true);
  // A graph's constants stay on the CPU, where the compiler can read them.
  const bool is_constant = indices.node().has_data() && !indices.is_gpu() && !x.node().has_data();
  const Tensor picked =
      apply(gather_op,
            {reshape(x, source), reshape(is_constant ? indices : indices.to(x.device()), picks)},
            std::move(attributes));
  return reshape(picked, call.output().shape());
}

const Op take_op{
    .name = "take",
    .shape =
        [](const Call& call) {
          if (!is_integer(call.input(1).dtype()))
            fail("indices must be integers, not {}", to_string(call.input(1).dtype()));
          Shape shape = call.shape(0);
          shape.insert(shape.erase(shape.begin() + call.axis()), call.shape(1).begin(),
                       call.shape(1).end());
          return shape;
        },
    .expand = expand_take,
};

/// Comparing each position with a few indices takes one kernel, where sorting takes several.
constexpr std::int64_t most_compared_indices = 16;

/// For each position along the axis, which of the indices refers to it last, or -1 if none does.
Tensor last_writers(const Tensor& indices, int axis, std::int64_t size) {
  const Tensor positions = arange(0, size, 1, {.device = home_of(indices)});
  const Tensor places = take(positions, indices);
  if (indices.shape(axis) <= most_compared_indices) {
    const Tensor choices = expand_dims(places, axis);
    const Tensor column = expand_dims(positions, axes_between(1, choices.ndim() - axis));
    return max(where(choices == column, positions_along(choices, axis + 1), -1), axis + 1);
  }
  return apply(last_writers_op, {places}, {{"axis", axis}, {"size", size}});
}

/// The indices of a put, one for each update along the axis. Indices that pick whole slices stay
/// small, so that they are worked out once and not for each element.
Tensor picks_of(const Call& call, const Shape& points) {
  Shape picks = call.shape(1);
  picks[call.axis()] = points[call.axis()];
  return broadcast_to(call.input(1), picks);
}

/// Each element of the result works out which update, if any, lands on it.
Tensor gather_updates(const Call& call) {
  const Tensor& x = call.input(0);
  const Shape points = points_of(call);
  if (element_count(points) == 0) return x;
  const Tensor writers = last_writers(picks_of(call, points), call.axis(), x.shape(call.axis()));
  const Tensor updates = broadcast_to(call.input(2), points).to(x.device());
  return where(writers < 0, x, take_along_axis(updates, writers, call.axis()));
}

/// The shape of the corner of x that the indices cover. It spans all of x along the axis.
Shape corner_of(const Call& call) {
  const Shape& shape = call.shape(0);
  Shape corner = call.shape(1);
  if (corner.size() == shape.size()) corner[call.axis()] = shape[call.axis()];
  const auto fits = [](std::int64_t part, std::int64_t whole) {
    return part <= whole || whole == unknown_dim;
  };
  if (!std::ranges::equal(corner, shape, fits))
    fail("the indices {} do not fit within {}", to_string(call.shape(1)), to_string(shape));
  return corner;
}

Tensor corner(const Tensor& x, const Shape& sizes) {
  return slice(x, Shape(sizes.size(), 0), sizes);
}

const Op corner_gather_op{
    .name = "gather",
    .shape =
        [](const Call& call) {
          corner_of(call);
          return call.shape(1);
        },
    .expand =
        [](const Call& call) {
          return take_along_axis(corner(call.input(0), corner_of(call)), call.input(1),
                                 call.axis());
        },
};

const Op corner_scatter_op{
    .name = "scatter",
    .shape =
        [](const Call& call) {
          corner_of(call);
          return call.shape(0);
        },
    .expand =
        [](const Call& call) {
          const Shape sizes = corner_of(call);
          const Tensor& updates = call.input(2);
          const Tensor part = put_along_axis(
              corner(call.input(0), sizes), call.input(1),
              updates.ndim() == 0 ? updates : corner(updates, call.shape(1)), call.axis());
          return slice_scatter(call.input(0), part, Shape(sizes.size(), 0), sizes);
        },
};

Tensor keep_triangle(const Call& call) {
  const Tensor& x = call.input(0);
  // No diagonal lies further out, and so the subtraction cannot overflow.
  const auto k = std::clamp(call.attr<std::int64_t>("k"), -x.shape(-2), x.shape(-1));
  const Tensor rows = positions_along(x, -2);
  const Tensor columns = k == 0 ? positions_along(x, -1) : positions_along(x, -1) - k;
  return where(call.attr<bool>("upper") ? rows <= columns : columns <= rows, x, false);
}

/// (x; k, upper)
const Op triangle_op{
    .name = "triangle", .shape = same_as_input, .expand = fused_expansion<keep_triangle>};

}  // namespace

const Op checked_indices_op{
    .name = "checked_indices",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          const Tensor& indices = call.input(0);
          // A gather from a broadcast scalar does the check. That table takes no memory, and equal
          // checks are merged.
          const Tensor zero = scalar_tensor(0, DType::int64).to(home_of(indices));
          const Tensor table = broadcast_to(zero, {call.attr<std::int64_t>("count")});
          return astype(indices, DType::int64) + take_rows(table, indices);
        },
};

const Op gather_op{
    .name = "take_along_axis",
    .shape = points_of,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      // Check the indices again: a step that returns nothing may drop the forward gather and its
      // check.
      const Tensor indices = wraps_indices(call)
                                 ? call.input(1)
                                 : checked_indices(call.input(1), call.shape(0)[call.axis()]);
      return {scatter_add(zeros_like(call.input(0)), indices, dy, call.axis()), Tensor()};
    },
    .reference =
        [](const Call& call, const Tensor& result) {
          with_wide_type(result.dtype(), [&]<class T>(T) {
            const std::vector<T> source = call.input(0).to_vector<T>();
            std::vector<T> picked;
            for (const std::int64_t offset : indexed_offsets(call, result.shape()))
              picked.push_back(source[offset]);
            fill_with(result, picked);
          });
        },
    .operands = Operands::elements,
};

const Op put_op{.name = "put_along_axis",
                .shape = scattered_shape,
                .expand = decompose_unless_inference,
                .decompose = gather_updates};

const Op unchecked_put_op{.name = "put", .shape = same_as_input};

Tensor as_unchecked_put(const Call& put) {
  const Tensor& x = put.input(0);
  const int axis = put.axis();
  const std::int64_t size = x.shape(axis);
  const Shape points = points_of(put);
  Shape spanned = points;
  spanned[axis] = size;
  if (spanned != x.shape() || element_count(points) == 0) return {};

  const Tensor picks = astype(picks_of(put, points), DType::int64);
  const Tensor wraps = logical_and(picks < 0, picks >= -size);
  const Tensor places = checked_indices(where(wraps, picks + size, picks), size);
  Tensor updates = broadcast_to(put.input(2), points).to(x.device());
  // Where an index repeats, each of its updates becomes the last.
  if (points[axis] > most_compared_indices) {
    updates = take_along_axis(
        updates, take_along_axis(last_writers(places, axis, size), places, axis), axis);
  } else if (points[axis] > 1) {
    const Tensor others = expand_dims(places, axis);
    const Tensor is_same = others == expand_dims(places, axis + 1);
    updates = take_along_axis(
        updates, max(where(is_same, positions_along(others, axis + 1), 0), axis + 1), axis);
  }
  return apply(unchecked_put_op, {x, places, updates}, {{"axis", axis}});
}

const Op scatter_add_op{
    .name = "scatter_add",
    .shape = scattered_shape,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      if (!call.needs(2)) return {dy, Tensor(), Tensor()};
      return {dy, Tensor(),
              broadcast_to(take_along_axis(dy, call.input(1), call.axis()), points_of(call))};
    },
    .reference =
        [](const Call& call, const Tensor& result) {
          const Shape points = points_of(call);
          with_wide_type(is_floating(result.dtype()) ? result.dtype() : DType::uint64,
                         [&]<class T>(T) {
                           std::vector<T> sums = call.input(0).to_vector<T>();
                           const std::vector<T> updates = elements_of<T>(call.input(2), points);
                           const std::vector<std::int64_t> offsets = indexed_offsets(call, points);
                           for (std::size_t i = 0; i < offsets.size(); ++i)
                             sums[offsets[i]] += updates[i];
                           fill_with(result, sums);
                         });
        },
};

Tensor take(const Tensor& x, const Tensor& indices, int axis) {
  return apply(take_op, {x, indices}, {{"axis", axis}});
}

Tensor take_rows(const Tensor& table, const Tensor& indices) {
  return apply(take_op, {table, indices}, {{"axis", 0}, {strict, true}});
}

Tensor checked_indices(const Tensor& indices, std::int64_t count) {
  return apply(checked_indices_op, {indices}, {{"count", count}});
}

bool wraps_indices(const Call& call) { return !call.has(strict); }

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis) {
  return apply(gather_op, {x, indices}, {{"axis", axis}});
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis) {
  // Devices have atomic adds only for 32 and 64 bits.
  DType dtype = x.dtype();
  if (bit_width(dtype) < 32) dtype = is_floating(dtype) ? DType::float32 : DType::int32;
  return astype(
      apply(scatter_add_op, {astype(x, dtype), indices, astype(updates, dtype)}, {{"axis", axis}}),
      x.dtype());
}

Tensor put_along_axis(const Tensor& x, const Tensor& indices, const TensorLike& updates, int axis) {
  const Tensors operands{x, indices, as_tensor(updates, x.dtype())};
  return apply(can_overwrite(operands, axis) ? overwrite_op : put_op, operands, {{"axis", axis}});
}

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  return apply(corner_gather_op, {x, indices}, {{"axis", axis}});
}

Tensor scatter(const Tensor& x, int axis, const Tensor& indices, const TensorLike& updates) {
  return apply(corner_scatter_op, {x, indices, as_tensor(updates, x.dtype())}, {{"axis", axis}});
}

Tensor one_hot(const Tensor& labels, std::int64_t classes) {
  if (!is_integer(labels.dtype()) || classes < 1)
    fail("one_hot: it needs integers and at least one class, not {} and {}",
         to_string(labels.dtype()), classes);
  require_labels("one_hot", labels, classes);
  const Tensor column = expand_dims(checked_indices(labels, classes), -1);
  return astype(column == arange(0, classes, 1, {.device = home_of(column)}), DType::int64);
}

Tensor tril(const Tensor& x, const Ints& k) {
  return apply(triangle_op, {x}, {{"k", k}, {"upper", false}});
}
Tensor triu(const Tensor& x, const Ints& k) {
  return apply(triangle_op, {x}, {{"k", k}, {"upper", true}});
}

}  // namespace plait
