// The scalar table: comparison and selection. Logical ops are comparisons of bools.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/eager_fusion.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

/// The gradient of maximum() and minimum(): the chosen operand gets it, and a tie splits it evenly.
Tensor share_of_choice(const Call& call, const Tensor& dy, std::size_t i) {
  const Tensor& mine = call.input(i);
  const Tensor& other = call.input(1 - i);
  return where(mine == other, dy * 0.5, where(other == call.output(), 0, dy));
}

Tensor as_bool(const TensorLike& x) { return as_tensor(x, DType::bool_); }

/// Compares in a wider dtype if a plain number is outside an integer dtype's range, so that it does
/// not wrap around.
Tensor compare(const Op& op, const TensorLike& a, const TensorLike& b) {
  DType dtype = common_dtype(a, b);
  if (const auto& number = a.number() ? a.number() : b.number();
      number && is_integer(dtype) && dtype != DType::int64) {
    const auto value = number->as<std::int64_t>();
    const auto highest = identity_of(Reducer::min, dtype).as<std::uint64_t>();
    if (value < identity_of(Reducer::max, dtype).as<std::int64_t>() ||
        std::cmp_greater(value, highest))
      dtype = dtype == DType::uint64 ? DType::float64 : DType::int64;
  }
  return apply(op, {as_tensor(a, dtype), as_tensor(b, dtype)});
}

}  // namespace

// Unlike maximum() and minimum(), clip passes the whole gradient where x equals a bound.
const Op clip_op{
    .name = "clip",
    .shape = broadcast_inputs,
    .decompose =
        [](const Call& call) {
          return minimum(maximum(call.input(0), call.input(1)), call.input(2));
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor below = call.input(0) < call.input(1);
      const Tensor above = maximum(call.input(0), call.input(1)) > call.input(2);
      // As in PyTorch, NaN counts as outside the bounds.
      const Tensor inside =
          logical_and(call.input(0) >= call.input(1), call.input(0) <= call.input(2));
      return {where(inside, dy, 0), call.needs(1) ? where(above, 0, where(below, dy, 0)) : Tensor(),
              call.needs(2) ? where(above, dy, 0) : Tensor()};
    },
};

const Op equal_op = predicate_row("equal", [](auto a, auto b) { return a == b; }, "{a} == {b}");
const Op not_equal_op =
    predicate_row("not_equal", [](auto a, auto b) { return a != b; }, "{a} != {b}");
const Op less_op = predicate_row("less", [](auto a, auto b) { return a < b; }, "{a} < {b}");
const Op less_equal_op =
    predicate_row("less_equal", [](auto a, auto b) { return a <= b; }, "{a} <= {b}");
const Op isnan_op = predicate_row("isnan", [](auto a) { return std::isnan(a); }, "{a} != {a}");

const Op maximum_op = ordered_row(
    "maximum", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; },
    "pick({a} > {b} || {a} != {a}, {a}, {b})", share_of_choice);

const Op minimum_op = ordered_row(
    "minimum", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; },
    "pick({a} < {b} || {a} != {a}, {a}, {b})", share_of_choice);

const Op where_op = ring_row(
    "where", [](auto a, auto b, auto c) { return a != 0 ? b : c; }, "pick({a}, {b}, {c})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      return i == 1 ? where(call.input(0), dy, 0) : where(call.input(0), 0, dy);
    });

Tensor equal(const TensorLike& a, const TensorLike& b) { return compare(equal_op, a, b); }
Tensor not_equal(const TensorLike& a, const TensorLike& b) { return compare(not_equal_op, a, b); }
Tensor less(const TensorLike& a, const TensorLike& b) { return compare(less_op, a, b); }
Tensor less_equal(const TensorLike& a, const TensorLike& b) { return compare(less_equal_op, a, b); }
Tensor greater(const TensorLike& a, const TensorLike& b) { return compare(less_op, b, a); }
Tensor greater_equal(const TensorLike& a, const TensorLike& b) {
  return compare(less_equal_op, b, a);
}
Tensor maximum(const TensorLike& a, const TensorLike& b) { return apply_binary(maximum_op, a, b); }
Tensor minimum(const TensorLike& a, const TensorLike& b) { return apply_binary(minimum_op, a, b); }

Tensor isnan(const Tensor& x) { return apply(isnan_op, {x}); }
Tensor isinf(const Tensor& x) {
  if (!is_floating(x.dtype())) return not_equal(x, x);
  const auto test = [](const Call& call) {
    return abs(call.input(0)) == std::numeric_limits<double>::infinity();
  };
  return fused_map(test, {x}, {}, DType::bool_);
}

Tensor isfinite(const Tensor& x) {
  if (!is_floating(x.dtype())) return equal(x, x);
  const auto test = [](const Call& call) {
    return abs(call.input(0)) < std::numeric_limits<double>::infinity();
  };
  return fused_map(test, {x}, {}, DType::bool_);
}

Tensor logical_not(const Tensor& x) { return as_bool(x) == false; }
Tensor logical_and(const TensorLike& a, const TensorLike& b) {
  return minimum(as_bool(a), as_bool(b));
}
Tensor logical_or(const TensorLike& a, const TensorLike& b) {
  return maximum(as_bool(a), as_bool(b));
}
Tensor logical_xor(const TensorLike& a, const TensorLike& b) { return as_bool(a) != as_bool(b); }

Tensor where(const Tensor& condition, const TensorLike& if_true, const TensorLike& if_false) {
  const DType dtype = common_dtype(if_true, if_false);
  return apply(where_op,
               {as_bool(condition), as_tensor(if_true, dtype), as_tensor(if_false, dtype)});
}

Tensor clip(const Tensor& x, const std::optional<TensorLike>& min,
            const std::optional<TensorLike>& max) {
  DType dtype = x.dtype();
  if (min) dtype = result_type(dtype, common_dtype(x, *min));
  if (max) dtype = result_type(dtype, common_dtype(x, *max));
  const Scalar lowest = identity_of(Reducer::max, dtype);
  const Scalar highest = identity_of(Reducer::min, dtype);
  // A number outside a small integer dtype's range saturates, where a cast would wrap it around.
  const auto bound = [&](const TensorLike& given) {
    const auto& number = given.number();
    if (!number || !is_integer(dtype) || bit_width(dtype) == 64) return as_tensor(given, dtype);
    return scalar_tensor(std::clamp(number->as<std::int64_t>(), lowest.as<std::int64_t>(),
                                    highest.as<std::int64_t>()),
                         dtype);
  };
  return apply(clip_op,
               {astype(x, dtype), bound(min.value_or(lowest)), bound(max.value_or(highest))});
}

}  // namespace plait
