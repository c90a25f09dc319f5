// Ops that change only the shape or the strides of a tensor.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Tensor unless_unchanged(const Call& call) {
  return call.shape(0) == call.output().shape() ? call.input(0) : Tensor();
}

Shape reshaped(const Call& call) {
  Shape shape = call.ints("shape");
  const auto complain = [&](std::string_view why) {
    fail("cannot reshape {} to [{}]: {}", to_string(call.shape(0)),
         fmt::join(call.ints("shape"), ", "), why);
  };
  const std::int64_t count = call.input(0).size();
  const auto inferred = std::ranges::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    complain("only one size may be negative, and it must be -1");
  }
  if (inferred != shape.end()) {
    const std::int64_t rest = element_count(shape);
    if (rest == 0) complain("the size -1 could be anything");
    *inferred = count == unknown_dim ? unknown_dim : count / rest;
  }
  if (!sizes_fit(count, element_count(shape))) complain("the number of elements would change");
  return shape;
}

const Op flatten_op{
    .name = "flatten",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0).empty() ? Shape{1} : call.shape(0);
          const auto first = shape.begin() + normalize_axis(call.attr<int>("start"), shape.size());
          const auto last = shape.begin() + normalize_axis(call.attr<int>("end"), shape.size());
          if (last < first) fail("the start axis comes after the end axis");
          *last = element_count({first, last + 1});
          shape.erase(first, last);
          return shape;
        },
    .expand = as_reshape,
};

/// It has no shape rule, since an unknown size may turn out to be 1.
const Op squeeze_all_op{
    .name = "squeeze",
    .expand =
        [](const Call& call) {
          Shape shape = call.shape(0);
          std::erase(shape, 1);
          return reshape(call.input(0), shape);
        },
};

const Op squeeze_op{
    .name = "squeeze",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          const std::vector<std::int64_t> axes = call.axes();
          for (const std::int64_t axis : std::views::reverse(axes)) {
            if (!sizes_fit(shape[axis], 1)) {
              fail("axis {} of {} does not have size 1", axis, to_string(call.shape(0)));
            }
            shape.erase(shape.begin() + axis);
          }
          return shape;
        },
    .expand = as_reshape,
};

const Op expand_dims_op{
    .name = "expand_dims",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          std::vector<std::int64_t> axes = call.ints("axes");
          for (std::int64_t& axis : axes) axis = normalize_axis(axis, shape.size() + axes.size());
          std::ranges::sort(axes);
          if (std::ranges::adjacent_find(axes) != axes.end()) fail("an axis is given twice");
          for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
          return shape;
        },
    .expand = as_reshape,
};

/// For each axis of the result, the axis of the input.
std::vector<std::int64_t> permutation_of(const Call& call) {
  const std::size_t rank = call.shape(0).size();
  std::vector<std::int64_t> axes = call.ints("axes");
  if (call.axes().size() != rank) fail("{} axes are given for rank {}", axes.size(), rank);
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  for (std::size_t i = rank; axes.size() < rank;) axes.push_back(--i);
  return axes;
}

Shape permuted(const Shape& values, std::vector<std::int64_t> axes) {
  for (std::int64_t& axis : axes) axis = values[axis];
  return axes;
}

std::vector<std::int64_t> swapped_axes(const Call& call) {
  std::vector<std::int64_t> axes = axes_between(0, call.input(0).ndim());
  std::swap(axes[call.axis()], axes[normalize_axis(call.attr<int>("other"), axes.size())]);
  return axes;
}

const Op transpose_op{
    .name = "transpose",
    .shape = [](const Call& call) { return permuted(call.shape(0), swapped_axes(call)); },
    .expand = [](const Call& call) { return permute_dims(call.input(0), swapped_axes(call)); },
};

void check_broadcast(const Shape& from, const Shape& to) {
  const auto fits = [](std::int64_t a, std::int64_t b) { return a == 1 || sizes_fit(a, b); };
  if (from.size() > to.size() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), fits)) {
    fail("{} does not broadcast to {}", to_string(from), to_string(to));
  }
}

const Shape& stated_shape(const Call& call) {
  const Shape& shape = call.ints("shape");
  if (element_count(shape) == unknown_dim)
    fail("the shape [{}] has a negative size", fmt::join(shape, ", "));
  return shape;
}

const Op expand_op{
    .name = "expand",
    .shape =
        [](const Call& call) {
          Shape shape = call.ints("shape");
          const Shape& own = call.shape(0);
          for (std::ptrdiff_t i = 1; i <= std::min(std::ssize(own), std::ssize(shape)); ++i) {
            if (shape.end()[-i] == -1) shape.end()[-i] = own.end()[-i];
          }
          check_broadcast(own, shape);
          return shape;
        },
    .expand = [](const Call& call) { return broadcast_to(call.input(0), call.output().shape()); },
};

const Op sum_to_shape_op{
    .name = "sum_to_shape",
    .shape =
        [](const Call& call) {
          check_broadcast(stated_shape(call), call.shape(0));
          return stated_shape(call);
        },
    .expand =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          const Shape& shape = call.output().shape();
          const int added = x.ndim() - static_cast<int>(shape.size());
          std::vector<std::int64_t> axes;
          for (int axis = 0; axis < x.ndim(); ++axis) {
            if (x.shape(axis) != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
          }
          return reshape(axes.empty() ? x : astype(sum(x, axes, keepdims), x.dtype()), shape);
        },
};

}  // namespace

const Op reshape_op{
    .name = "reshape",
    .shape = reshaped,
    .expand = unless_unchanged,
    .view = [](const Call& call, const Layout& layout) -> std::optional<Layout> {
      auto strides = reshape_strides(call.shape(0), layout.strides, call.output().shape());
      if (!strides) return std::nullopt;
      return Layout{std::move(*strides), layout.offset};
    },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {reshape(dy, call.shape(0))};
    },
};

const Op permute_op{
    .name = "permute_dims",
    .shape = [](const Call& call) { return permuted(call.shape(0), permutation_of(call)); },
    .expand =
        [](const Call& call) {
          return std::ranges::is_sorted(permutation_of(call)) ? call.input(0) : Tensor();
        },
    .view = [](const Call& call, const Layout& layout) -> std::optional<Layout> {
      return Layout{permuted(layout.strides, permutation_of(call)), layout.offset};
    },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const std::vector<std::int64_t> axes = permutation_of(call);
      std::vector<std::int64_t> inverse(axes.size());
      for (std::size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<std::int64_t>(i);
      return {permute_dims(dy, inverse)};
    },
};

const Op broadcast_op{
    .name = "broadcast_to",
    .shape =
        [](const Call& call) {
          check_broadcast(call.shape(0), stated_shape(call));
          return stated_shape(call);
        },
    .expand = unless_unchanged,
    .view = [](const Call& call, const Layout& layout) -> std::optional<Layout> {
      return Layout{broadcast_strides(call.shape(0), layout.strides, call.output().shape()),
                    layout.offset};
    },
    .gradient = [](const Call&, const Tensor& dy) -> Tensors { return {dy}; },
};

Tensor reshape(const Tensor& x, const Ints& shape) {
  return apply(reshape_op, {x}, {{"shape", shape}});
}

Tensor flatten(const Tensor& x, int start_axis, int end_axis) {
  return apply(flatten_op, {x}, {{"start", start_axis}, {"end", end_axis}});
}

Tensor squeeze(const Tensor& x, const Ints& axes) {
  if (axes.values().empty() && !axes.pending().defined()) return apply(squeeze_all_op, {x});
  return apply(squeeze_op, {x}, {{"axes", axes}});
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (bit_width(x.dtype()) != bit_width(dtype))
    fail("bitcast: {} and {} differ in width", to_string(x.dtype()), to_string(dtype));
  return reinterpret(x, dtype);
}

Tensor expand_dims(const Tensor& x, const Ints& axes) {
  return apply(expand_dims_op, {x}, {{"axes", axes}});
}
Tensor permute_dims(const Tensor& x, const Ints& axes) {
  return apply(permute_op, {x}, {{"axes", axes}});
}

Tensor transpose(const Tensor& x, int axis_a, int axis_b) {
  return apply(transpose_op, {x}, {{"axis", axis_a}, {"other", axis_b}});
}

Tensor matrix_transpose(const Tensor& x) { return transpose(x, -2, -1); }
Tensor broadcast_to(const Tensor& x, const Ints& shape) {
  return apply(broadcast_op, {x}, {{"shape", shape}});
}
Tensor expand(const Tensor& x, const Ints& shape) {
  return apply(expand_op, {x}, {{"shape", shape}});
}
Tensor sum_to_shape(const Tensor& x, const Ints& shape) {
  return apply(sum_to_shape_op, {x}, {{"shape", shape}});
}

}  // namespace plait
