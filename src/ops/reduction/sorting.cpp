#include "ops/reduction/sorting.hpp"

#include <algorithm>
#include <cmath>

#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// Ranks each element by counting those that sort before it. The work is quadratic, but needs only
/// ops that every file format has. Every device has a kernel instead.
Tensor argsort_by_counting(const Call& call) {
  const Tensor x = transpose(call.input(0), call.axis(), -1);
  const Tensor mine = expand_dims(x, -1);
  const Tensor other = expand_dims(x, -2);
  const bool descending = call.attr<bool>("descending");
  const Tensor& low = descending ? mine : other;
  const Tensor& high = descending ? other : mine;
  const Tensor ordered = logical_or(low < high, isnan(low) < isnan(high));
  const Tensor tied = logical_or(low == high, logical_and(isnan(low), isnan(high)));
  const Tensor precedence =
      where(ordered, -1, where(tied, positions_along(other, -1), x.shape(-1)));
  const Tensor rank = sum(precedence < positions_along(mine, -2), -1);
  return transpose(scatter_add(zeros_like(rank), rank, positions_along(x, -1)), call.axis(), -1);
}

void argsort_reference(const Call& call, const Tensor& result) {
  const AroundAxis around(result.shape(), call.axis());
  const bool descending = call.attr<bool>("descending");
  with_wide_type(call.input(0).dtype(), [&]<class T>(T) {
    const std::vector<T> values = call.input(0).to_vector<T>();
    const auto before = [&](T a, T b) {
      if (descending) std::swap(a, b);
      return a < b || (!std::isnan(a) && std::isnan(b));
    };
    for (std::int64_t line = 0; line < around.lines(); ++line) {
      std::vector<std::int64_t> order = axes_between(0, around.length);
      const std::int64_t first = around.at(line, 0);
      std::ranges::stable_sort(order, before,
                               [&](std::int64_t i) { return values[first + (i * around.inner)]; });
      for (std::int64_t i = 0; i < around.length; ++i) {
        mutable_data<std::int64_t>(result)[first + (i * around.inner)] = order[i];
      }
    }
  });
}

}  // namespace

const Op topk_op{
    .name = "topk",
    .dtype = [](const Call&) { return DType::int64; },
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          const auto k = call.attr<std::int64_t>("k");
          const std::int64_t size = std::exchange(shape[call.axis()], k);
          if (k < 0 || (size != unknown_dim && k > size))
            fail("cannot take {} of {} elements", k, size);
          return shape;
        },
    .decompose =
        [](const Call& call) {
          const Tensor order = argsort(call.input(0), call.axis(), call.attr<bool>("descending"));
          return slice(order, 0, call.ints("k"), {.axes = call.axis()});
        },
};

const Op argsort_op{
    .name = "argsort",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = same_along_axis,
    .decompose = argsort_by_counting,
    .reference = argsort_reference,
};

bool is_sort(const Tensor& x) { return is_op(x, argsort_op) || is_op(x, topk_op); }

Tensor argsort(const Tensor& x, int axis, bool descending) {
  return apply(argsort_op, {x}, {{"axis", axis}, {"descending", descending}});
}

Tensor sort(const Tensor& x, int axis, bool descending) {
  return take_along_axis(x, argsort(x, axis, descending), axis);
}

TopK topk(const Tensor& x, const Ints& k, int axis, bool largest) {
  const Tensor indices = apply(topk_op, {x}, {{"axis", axis}, {"descending", largest}, {"k", k}});
  return {take_along_axis(x, indices, axis), indices};
}

}  // namespace plait
