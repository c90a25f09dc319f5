#include "plait/reduction.hpp"

#include <array>
#include <limits>
#include <ranges>

#include "core/tensor/narrow.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// Rewrites a reduction to keep its axes, the only form that the compiler sees.
Tensor keep_axes(const Call& call) {
  if (call.attr<bool>("keepdims")) return {};
  Attributes attributes = call.output().node().attributes;
  *std::ranges::find(attributes, "keepdims", &Attribute::name) = {"keepdims", true};
  return reshape(apply(*call.output().node().op, call.inputs(), attributes), call.output().shape());
}

Tensors reduce_gradient(const Call& call, const Tensor& dy) {
  const Tensor& x = call.input(0);
  const Ints axes = call.axes();
  const auto reducer = call.attr<Reducer>("reducer");
  if (reducer == Reducer::sum) return {broadcast_to(dy, x.shape())};
  if (reducer == Reducer::prod) {
    // The product of the other elements, computed without dividing by zero.
    const Tensor is_zero = x == 0;
    const Tensor nonzero = where(is_zero, 1, x);
    const Tensor other_zeros = sum(is_zero, axes, keepdims) - astype(is_zero, DType::int64);
    // If exactly one other element is zero it stays a factor, since the second derivative depends
    // on it.
    const Tensor zeros = where(is_zero, x, 0);
    const Tensor factor = where(other_zeros == 1, sum(zeros, axes, keepdims) - zeros, 1);
    return {where(other_zeros > 1, 0, dy * factor * prod(nonzero, axes, keepdims) / nonzero)};
  }
  const Tensor chosen = logical_or(x == call.output(), isnan(x));
  return {where(chosen, dy / sum(astype(chosen, widened(dy).dtype()), axes, keepdims), 0)};
}

void reduce_reference(const Call& call, const Tensor& result) {
  const auto reducer = call.attr<Reducer>("reducer");
  const Shape& shape = call.shape(0);
  const auto run = [&]<class T>(T (*combine)(T, T, T)) {
    const std::vector<T> values = call.input(0).to_vector<T>();
    const std::vector targets =
        offsets_of(shape, {broadcast_strides(result.shape(), result.strides(), shape)});
    std::vector<T> totals(result.size(), identity_of(reducer, result.dtype()).as<T>());
    for (std::size_t i = 0; i < values.size(); ++i)
      totals[targets[i]] = combine(totals[targets[i]], values[i], T{});
    fill_with(result, totals);
  };
  with_function(combiner_of(reducer).scalar, result.dtype(), run);
}

Tensor reduce(Reducer reducer, const Tensor& x, const Ints& axes, bool keep) {
  return apply(reduce_op, {x}, {{"reducer", reducer}, {"axes", axes}, {"keepdims", keep}});
}

Tensor reduce_widened(const Call& call) {
  return reduce(call.attr<Reducer>("reducer"), for_summing(call.input(0)), call.ints("axes"),
                call.attr<bool>("keepdims"));
}

/// An eager sum or product of narrow integers, which would otherwise store them in 64 bits first.
const Op widening_reduce_op{
    .name = "reduce",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = reduced_shape,
    .expand = fused_expansion<reduce_widened>,
};

Tensor accumulate(Reducer reducer, const Tensor& x, const Ints& axes, bool keep) {
  if (is_floating(x.dtype()) || bit_width(x.dtype()) == 64 || axes.pending().defined() ||
      !runs_eagerly({x}))
    return reduce(reducer, for_summing(x), axes, keep);
  return apply(widening_reduce_op, {x}, {{"reducer", reducer}, {"axes", axes}, {"keepdims", keep}});
}

/// (x; reducer, axes, keepdims), with one axis.
const Op arg_reduce_op{
    .name = "arg_reduce",
    .dtype = [](const Call&) { return DType::int64; },
    .shape =
        [](const Call& call) {
          if (call.shape(0)[call.axes()[0]] == 0) fail("an empty axis has no extreme");
          return reduced_shape(call);
        },
    .expand = keep_axes,
    .decompose =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          const auto axis = static_cast<int>(call.axes()[0]);
          const Tensor extreme = reduce(call.attr<Reducer>("reducer"), x, axis, keepdims);
          const Tensor found = logical_or(x == extreme, isnan(x));
          return min(where(found, positions_along(x, axis), x.shape(axis)), axis, keepdims);
        },
};

Tensor arg_reduce(Reducer reducer, const Tensor& x, std::optional<int> axis, bool keep) {
  if (axis)
    return apply(arg_reduce_op, {x}, {{"reducer", reducer}, {"axes", *axis}, {"keepdims", keep}});
  const Tensor index = arg_reduce(reducer, flatten(x), 0, false);
  return keep ? reshape(index, ones_like(shape_of(x))) : index;
}

}  // namespace

Shape reduced_shape(const Call& call) {
  const bool keep = call.attr<bool>("keepdims");
  Shape shape = call.shape(0);
  const std::vector<std::int64_t> axes = call.axes();
  for (const std::int64_t axis : std::views::reverse(axes)) {
    shape[axis] = 1;
    if (!keep) shape.erase(shape.begin() + axis);
  }
  return shape;
}

std::int64_t reduced_count(const Call& call) {
  std::int64_t count = 1;
  for (const std::int64_t axis : call.axes()) count *= call.shape(0)[axis];
  return count;
}

Tensor for_summing(const Tensor& x) {
  require_numbers(x.dtype());
  if (is_floating(x.dtype())) return x;
  return astype(x, x.dtype() == DType::uint64 ? DType::uint64 : DType::int64);
}

const Op& combiner_of(Reducer reducer) {
  static constexpr std::array combiners{&add_op, &multiply_op, &maximum_op, &minimum_op};
  return *combiners[static_cast<std::size_t>(reducer)];
}

Scalar identity_of(Reducer reducer, DType dtype) {
  if (reducer == Reducer::sum || reducer == Reducer::prod) return int{reducer == Reducer::prod};
  const bool lowest = reducer == Reducer::max;
  if (is_floating(dtype)) return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::bool_) return !lowest;
  const std::uint64_t ones = std::numeric_limits<std::uint64_t>::max() >> (64 - bit_width(dtype));
  if (is_unsigned(dtype)) return lowest ? 0 : ones;
  return lowest ? ~(ones >> 1U) : ones >> 1U;
}

const Op reduce_op{
    .name = "reduce",
    .shape = reduced_shape,
    .expand =
        [](const Call& call) {
          return reduced_count(call) == 1 ? as_reshape(call) : keep_axes(call);
        },
    .gradient = reduce_gradient,
    .reference = reduce_reference,
};

const Op mean_op{
    .name = "mean",
    .shape = reduced_shape,
    .expand = keep_axes,
    .decompose =
        [](const Call& call) {
          const Tensor total = sum(widened(call.input(0)), call.axes(), keepdims);
          return astype(total / reduced_count(call), call.output().dtype());
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {broadcast_to(dy / reduced_count(call), call.shape(0))};
    },
};

Tensor sum(const Tensor& x, const Ints& axes, bool keepdims) {
  return accumulate(Reducer::sum, x, axes, keepdims);
}
Tensor prod(const Tensor& x, const Ints& axes, bool keepdims) {
  return accumulate(Reducer::prod, x, axes, keepdims);
}
Tensor max(const Tensor& x, const Ints& axes, bool keepdims) {
  return reduce(Reducer::max, x, axes, keepdims);
}
Tensor min(const Tensor& x, const Ints& axes, bool keepdims) {
  return reduce(Reducer::min, x, axes, keepdims);
}
Tensor any(const Tensor& x, const Ints& axes, bool keepdims) {
  return max(astype(x, DType::bool_), axes, keepdims);
}
Tensor all(const Tensor& x, const Ints& axes, bool keepdims) {
  return min(astype(x, DType::bool_), axes, keepdims);
}

Tensor mean(const Tensor& x, const Ints& axes, bool keepdims) {
  return apply(mean_op, {as_real(x)}, {{"axes", axes}, {"keepdims", keepdims}});
}

Tensor argmax(const Tensor& x, std::optional<int> axis, bool keepdims) {
  return arg_reduce(Reducer::max, x, axis, keepdims);
}
Tensor argmin(const Tensor& x, std::optional<int> axis, bool keepdims) {
  return arg_reduce(Reducer::min, x, axis, keepdims);
}

}  // namespace plait
