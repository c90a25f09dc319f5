// Running sums, products and extremes along an axis.
#include "ops/reduction/scans.hpp"

#include "ops/support.hpp"

namespace plait {
namespace {

/// On a tie the later element is kept, and so gets the gradient, as in PyTorch.
Tensor combined(Reducer reducer, const Tensor& earlier, const Tensor& later) {
  if (reducer == Reducer::sum || reducer == Reducer::prod)
    return apply(combiner_of(reducer), {earlier, later});
  return where(
      logical_or(reducer == Reducer::max ? later >= earlier : later <= earlier, isnan(later)),
      later, earlier);
}

/// A Hillis-Steele scan: each round doubles the distance over which elements are combined. It never
/// divides, so the gradient of a product is right at zeros too.
Tensor scan_by_doubling(const Call& call) {
  const Reducer reducer = reducer_of_scan(call);
  Tensor x = widened(call.input(0));
  std::vector<std::int64_t> shift(2 * static_cast<std::size_t>(x.ndim() - call.axis()), 0);
  for (std::int64_t distance = 1; distance < x.shape(call.axis()); distance *= 2) {
    shift[shift.size() - 2] = distance;
    shift[shift.size() - 1] = -distance;
    x = combined(reducer, pad(x, shift, {.value = identity_of(reducer, x.dtype())}), x);
  }
  return astype(x, call.output().dtype());
}

Tensor scan(Reducer reducer, const Tensor& x, const Ints& axis) {
  return apply(scan_op, {x}, {{"axis", axis}, {"reducer", reducer}});
}

}  // namespace

const Op scan_op{
    .name = "scan",
    .shape = same_along_axis,
    .decompose = scan_by_doubling,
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

bool is_scan(const Tensor& x) { return is_op(x, scan_op) || is_op(x, cumulative_sum_op); }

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
