// Running sums, products and extremes along an axis.
#include "ops/reduction/scans.hpp"

#include "ops/support.hpp"

namespace plait {
namespace {

/// x moved `distance` further along the call's axis, with `fill` before it.
Tensor moved_along(const Call& call, const Tensor& x, std::int64_t distance, Scalar fill) {
  std::vector<std::int64_t> pads(2 * static_cast<std::size_t>(x.ndim() - call.axis()), 0);
  pads[pads.size() - 2] = distance;
  pads[pads.size() - 1] = -distance;
  return pad(x, pads, {.value = fill});
}

/// On a tie the later element is kept, as in PyTorch.
Tensor combined(Reducer reducer, const Tensor& earlier, const Tensor& later) {
  if (reducer == Reducer::sum || reducer == Reducer::prod)
    return apply(combiner_of(reducer), {earlier, later});
  return where(
      logical_or(reducer == Reducer::max ? later >= earlier : later <= earlier, isnan(later)),
      later, earlier);
}

/// A Hillis-Steele scan: each round doubles the distance over which elements are combined.
Tensor scan_by_doubling(const Call& call) {
  const Reducer reducer = reducer_of_scan(call);
  Tensor x = widened(call.input(0));
  for (std::int64_t distance = 1; distance < x.shape(call.axis()); distance *= 2)
    x = combined(reducer, moved_along(call, x, distance, identity_of(reducer, x.dtype())), x);
  return astype(x, call.output().dtype());
}

Tensor linear_scan_by_doubling(const Call& call) {
  Tensor y = call.input(0);
  Tensor factors = call.input(1);
  for (std::int64_t distance = 1; distance < y.shape(call.axis()); distance *= 2) {
    const Tensor earlier = moved_along(call, factors, distance, 0);
    y = where(factors == 0, y, (moved_along(call, y, distance, 0) * factors) + y);
    factors = where(logical_or(factors == 0, earlier == 0), 0, earlier * factors);
  }
  return y;
}

/// The gradient of each running total, if it enters the next one with that one's factor.
Tensor carried_back(const Call& call, const Tensor& dy, const Tensor& factors) {
  const int axis = call.axis();
  const Tensor terms = flip(widened(dy), axis);
  const Tensor next = moved_along(call, flip(astype(factors, terms.dtype()), axis), 1, 0);
  return flip(apply(linear_scan_op, {terms, next}, {{"axis", axis}}), axis);
}

/// (x, y, dy; the attributes of scan_op). It is one op so that its parts fuse in eager mode too.
const Op scan_gradient_op{
    .name = "scan_gradient",
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          const Tensor& y = call.input(1);
          const Tensor& dy = call.input(2);
          // It never divides, so the gradient of a product is right at zeros too.
          if (reducer_of_scan(call) == Reducer::prod)
            return astype(carried_back(call, dy, x) * moved_along(call, y, 1, 1), x.dtype());
          const Tensor is_passed_over = logical_not(logical_or(x == y, isnan(x)));
          return astype(where(is_passed_over, 0, carried_back(call, dy, is_passed_over)),
                        x.dtype());
        },
};

Tensor scan(Reducer reducer, const Tensor& x, const Ints& axis) {
  return apply(scan_op, {x}, {{"axis", axis}, {"reducer", reducer}});
}

}  // namespace

const Op scan_op{
    .name = "scan",
    .shape = same_along_axis,
    .decompose = scan_by_doubling,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {apply(scan_gradient_op, {call.input(0), call.output(), dy},
                    call.output().node().attributes)};
    },
};

const Op linear_scan_op{
    .name = "linear_scan",
    .shape = same_along_axis,
    .decompose = linear_scan_by_doubling,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor carried = carried_back(call, dy, call.input(1));
      return {carried, call.needs(1) ? carried * moved_along(call, call.output(), 1, 0) : Tensor()};
    },
};

const Op cumulative_sum_op{
    .name = "cumulative_sum",
    .shape = same_along_axis,
    .decompose = scan_by_doubling,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {flip(cumulative_sum(flip(dy, call.axis()), call.axis()), call.axis())};
    },
    .reference =
        [](const Call& call, const Tensor& result) {
          const AroundAxis around(result.shape(), call.axis());
          with_wide_type(is_floating(result.dtype()) ? result.dtype() : DType::uint64,
                         [&]<class T>(T) {
                           std::vector<T> sums = call.input(0).to_vector<T>();
                           for (std::int64_t line = 0; line < around.lines(); ++line) {
                             for (std::int64_t i = 1; i < around.length; ++i)
                               sums[around.at(line, i)] += sums[around.at(line, i - 1)];
                           }
                           fill_with(result, sums);
                         });
        },
};

bool is_scan(const Tensor& x) {
  return is_op(x, scan_op) || is_op(x, linear_scan_op) || is_op(x, cumulative_sum_op);
}

Reducer reducer_of_scan(const Call& call) {
  return call.has("reducer") ? call.attr<Reducer>("reducer") : Reducer::sum;
}

Tensor cumulative_sum(const Tensor& x, const Ints& axis) {
  return apply(cumulative_sum_op, {for_summing(x)}, {{"axis", axis}});
}
Tensor cumulative_prod(const Tensor& x, const Ints& axis) {
  return scan(Reducer::prod, for_summing(x), axis);
}
Tensor cumulative_max(const Tensor& x, const Ints& axis) { return scan(Reducer::max, x, axis); }
Tensor cumulative_min(const Tensor& x, const Ints& axis) { return scan(Reducer::min, x, axis); }

}  // namespace plait
