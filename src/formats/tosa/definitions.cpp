// Definitions, in terms of other ops, of the ops that TOSA lacks or has only for some operands.
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "compiler/passes/pattern.hpp"
#include "formats/tosa/rules.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::tosa {
namespace {

using std::numbers::pi;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// Below this, three terms of a series are accurate to float32's last place, and 1 + x is not.
constexpr double small = 1.0 / 128;
/// From this value on, 1 + x² rounds to x², which may overflow.
constexpr double large = 4096;

Tensor with_sign_of(const Tensor& x, const Tensor& magnitude) {
  return where(x < 0, -magnitude, magnitude);
}

Tensor is_odd(const Tensor& whole) { return floor(whole * 0.5) * 2 != whole; }

/// a / b with one step of refinement: multiplying by a reciprocal can fall just short of a whole
/// number.
Tensor careful_quotient(const Tensor& a, const Tensor& b) {
  const Tensor rough = a / b;
  return where(logical_and(isfinite(rough), isfinite(b)), rough + (a - rough * b) / b, rough);
}

Tensor round_to_even(const Tensor& x) {
  const Tensor below = floor(x);
  const Tensor part = x - below;
  return where(logical_or(part > 0.5, logical_and(part == 0.5, is_odd(below))), below + 1, below);
}

/// atan2. The first guess is within 0.08 of the angle. Each step adds the tangent of the error,
/// which cubes the error.
Tensor angle_of(Tensor y, Tensor x) {
  const Tensor is_origin = logical_and(x == 0, y == 0);
  const Tensor is_far = logical_or(isinf(x), isinf(y));
  for (Tensor* part : {&x, &y}) *part = where(is_far, where(isinf(*part), sign(*part), 0), *part);
  const Tensor length = abs(x) + abs(y);
  x = x / length;
  y = y / length;
  Tensor angle = where(x > 0, y * (pi / 2), with_sign_of(y, (1 - x) * (pi / 2)));
  for (int step = 0; step < 2; ++step)
    angle = angle + (y * cos(angle) - x * sin(angle)) / (x * cos(angle) + y * sin(angle));
  return where(is_origin, 0, angle);
}

/// Exponentiation by squaring, since going through float32 would lose digits.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  const bool is_known = exponent.node().has_data() && all(exponent >= 0).item<bool>();
  const int bits = is_known ? static_cast<int>(std::bit_width(max(exponent).item<std::uint64_t>()))
                            : std::min(bit_width(exponent.dtype()), 32);
  Tensor product = broadcast_to(ones_like(base), broadcast_shapes(base.shape(), exponent.shape()));
  Tensor square = base;
  for (int bit = 0; bit < bits; ++bit, square = square * square)
    product = where(((exponent >> bit) & 1) != 0, product * square, product);
  return is_known || is_unsigned(base.dtype())
             ? product
             : where(logical_and(exponent < 0, abs(base) != 1), 0, product);
}

/// TOSA's reduce_product takes only floats, so integers are multiplied pairwise.
Tensor integer_product(const Call& call) {
  Tensor x = call.input(0);
  for (const std::int64_t axis : call.axes()) {
    const SliceOptions along{.axes = axis};
    while (x.shape()[axis] > 1) {
      const std::int64_t size = x.shape()[axis];
      const std::int64_t half = size / 2;
      const Tensor pairs = slice(x, 0, half, along) * slice(x, half, 2 * half, along);
      x = size % 2 == 0 ? pairs
                        : concat({pairs, slice(x, size - 1, size, along)}, static_cast<int>(axis));
    }
  }
  return x;
}

/// TOSA's pow takes only floats, and no negative base.
Tensor power(const Call& call) {
  const Tensor& base = call.input(0);
  const Tensor& exponent = call.input(1);
  if (!is_floating(base.dtype())) return integer_power(base, exponent);
  if (is_op(base, abs_op) || (base.node().has_data() && all(base > 0).item<bool>())) return {};
  const Tensor sign =
      where(floor(exponent) == exponent, where(is_odd(exponent), -1.0, 1.0), not_a_number);
  // abs() of a constant would be folded at once, and the check for abs_op above would then miss it.
  const Tensor magnitude =
      base.node().has_data() ? exp(log(abs(base)) * exponent) : pow(abs(base), exponent);
  return astype(where(exponent == 0, 1, where(base < 0, sign, 1) * magnitude),
                call.output().dtype());
}

/// Every `step`-th element is the first column of a matrix with rows of length `step`.
Tensor slice_with_steps(const Call& call) {
  Tensor y = call.input(0);
  const auto has_gaps = [&](int axis) { return std::abs(range_of(call, axis).step) > 1; };
  if (std::ranges::none_of(row_major(y.ndim()), has_gaps)) return {};
  for (int axis = 0; axis < y.ndim(); ++axis) {
    auto [start, step] = range_of(call, axis);
    if (step < 0) {
      y = flip(y, axis);
      start = y.shape(axis) - 1 - start;
      step = -step;
    }
    Shape shape = y.shape();
    shape[axis] = call.output().shape(axis);
    Shape crop(2 * static_cast<std::size_t>(y.ndim() - axis), 0);
    crop.end()[-2] = -start;
    crop.back() = start + (shape[axis] * step) - y.shape(axis);
    y = pad(y, crop);
    if (step == 1) continue;
    const std::int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
    y = reshape(slice(reshape(y, {-1, step, inner}), 0, 1, {.axes = 1}), shape);
  }
  return y;
}

Tensor pad_with_steps(const Call& call) {
  const Shape& steps = call.ints("step");
  if (element_count(steps) == 1) return {};
  const PadOptions fill{.value = uniform_value(call.input(1)).value()};
  Tensor y = call.input(0);
  Shape edges;
  for (int axis = y.ndim() - 1; axis >= 0; --axis) {
    const std::int64_t gap = steps[axis] - 1;
    edges.insert(edges.end(), {call.ints("before")[axis], call.ints("after")[axis] - gap});
    if (gap == 0) continue;
    Shape shape = y.shape();
    shape[axis] *= steps[axis];
    const std::int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
    y = reshape(pad(reshape(y, {-1, 1, inner}), {0, 0, 0, gap}, fill), shape);
  }
  return pad(y, edges, fill);
}

Tensor unfold_by_indices(const Call& call) {
  const int axis = call.axis();
  const Tensor sources = reapply(call.output(), {positions_along(call.input(0), axis)});
  const Tensor windows =
      take(call.input(0), reshape(sources, {sources.shape(axis), sources.shape(-1)}), axis);
  Shape order = axes_between(0, windows.ndim());
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return permute_dims(windows, order);
}

/// TOSA's scatter allows no repeated index, so each position compares itself with all the indices.
Tensor scatter_by_comparing(const Call& call) {
  const int axis = call.axis();
  const Tensor& x = call.input(0);
  const Shape points = broadcast_shapes(call.shape(1), call.shape(2));
  const auto in_a_row = [&](const Tensor& y) { return expand_dims(broadcast_to(y, points), axis); };
  const Tensor& indices = call.input(1);
  const Tensor places = in_a_row(where(indices < 0, indices + x.shape(axis), indices));
  const Tensor terms =
      where(places == expand_dims(positions_along(x, axis), axis + 1), in_a_row(call.input(2)), 0);
  return x + sum_to_shape(astype(sum(terms, axis + 1), x.dtype()), x.shape());
}

Tensor clip_between_tensors(const Call& call) {
  const std::optional<double> lowest = number_in(call.input(1));
  const std::optional<double> highest = number_in(call.input(2));
  const bool is_plain = lowest && highest && *lowest <= *highest &&
                        is_floating(call.output().dtype()) &&
                        call.shape(0) == call.output().shape();
  return is_plain ? Tensor() : clip_op.decompose(call);
}

Tensor decomposed(const Call& call) { return call.output().node().op->decompose(call); }
Tensor decomposed_window(const Call& call) {
  return takes_window(call) ? Tensor() : decomposed(call);
}

/// Computes the call in `dtype`, by casting the inputs that have the first input's dtype.
Tensor by_way_of(DType dtype, const Call& call) {
  Tensors inputs = call.inputs();
  for (Tensor& x : inputs) {
    if (x.dtype() == call.input(0).dtype()) x = astype(x, dtype);
  }
  return astype(reapply(call.output(), inputs), call.output().dtype());
}

Tensor on_bools_as_integers(const Call& call) {
  return call.input(0).dtype() == DType::bool_ ? by_way_of(DType::int32, call) : Tensor();
}

/// TOSA compares 32-bit integers as signed. Flipping the top bit of a uint32 preserves its order.
Tensor in_signed_order(const Call& call) {
  constexpr std::int64_t highest_bit = std::int64_t{1} << 31;
  if (call.input(0).dtype() != DType::uint32) return {};
  Tensors inputs = call.inputs();
  for (Tensor& x : inputs) x = astype(x ^ highest_bit, DType::int32);
  const Tensor y = reapply(call.output(), inputs);
  return y.dtype() == DType::bool_ ? y : astype(y, DType::uint32) ^ highest_bit;
}

Tensor unsigned_as_float(const Call& call) {
  constexpr int half = 16;
  const Tensor& x = call.input(0);
  if (x.dtype() != DType::uint32 || !is_floating(call.output().dtype())) return {};
  const auto real = [](const Tensor& bits) {
    return astype(astype(bits, DType::uint16), DType::float32);
  };
  return astype(real(x >> half) * (1 << half) + real(x), call.output().dtype());
}

Tensor comparison(const Call& call) {
  return call.input(0).dtype() == DType::bool_ ? on_bools_as_integers(call) : in_signed_order(call);
}

Tensor reduction(const Call& call) {
  const auto reducer = call.attr<Reducer>("reducer");
  const Tensor& y = call.output();
  if (call.input(0).size() == 0)
    return broadcast_to(scalar_tensor(identity_of(reducer, y.dtype()), y.dtype()), y.shape());
  if (reducer == Reducer::max || reducer == Reducer::min) return in_signed_order(call);
  return reducer == Reducer::prod && is_integer(y.dtype()) ? integer_product(call) : Tensor();
}

using Unary = Tensor (*)(const Tensor&);
const std::map<std::string_view, Unary> unary{
    {"square", [](const Tensor& x) { return x * x; }},
    {"sqrt", [](const Tensor& x) { return reciprocal(rsqrt(x)); }},
    {"sign",
     [](const Tensor& x) {
       return where(x > 0, 1, is_unsigned(x.dtype()) ? x : where(x < 0, -1, x));
     }},
    {"isnan", [](const Tensor& x) { return x != x; }},  // NOLINT(misc-redundant-expression)
    {"trunc", [](const Tensor& x) { return where(x < 0, ceil(x), floor(x)); }},
    {"round", round_to_even},
    {"expm1",
     [](const Tensor& x) {
       return where(abs(x) < small, x * (1 + x * (0.5 + x * (1.0 / 6))), exp(x) - 1);
     }},
    {"log1p",
     [](const Tensor& x) {
       return where(abs(x) < small, x * (1 - x * (0.5 - x * (1.0 / 3))), log(1 + x));
     }},
    {"log2", [](const Tensor& x) { return log(x) * std::numbers::log2e; }},
    {"log10", [](const Tensor& x) { return log(x) * std::numbers::log10e; }},
    {"tan", [](const Tensor& x) { return sin(x) / cos(x); }},
    {"atan", [](const Tensor& x) { return atan2(x, 1); }},
    {"asin", [](const Tensor& x) { return atan2(x, sqrt((1 - x) * (1 + x))); }},
    {"acos", [](const Tensor& x) { return atan2(sqrt((1 - x) * (1 + x)), x); }},
    {"sinh", [](const Tensor& x) { return (expm1(x) - expm1(-x)) * 0.5; }},
    {"cosh", [](const Tensor& x) { return (exp(x) + exp(-x)) * 0.5; }},
    {"asinh",
     [](const Tensor& x) {
       const Tensor near = log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)));
       return with_sign_of(x, where(abs(x) < large, near, log(abs(x)) + std::numbers::ln2));
     }},
    {"acosh", [](const Tensor& x) { return log(x + sqrt(x - 1) * sqrt(x + 1)); }},
    {"atanh", [](const Tensor& x) { return (log1p(x) - log1p(-x)) * 0.5; }},
    {"silu", [](const Tensor& x) { return x * sigmoid(x); }},
    {"softplus", [](const Tensor& x) { return relu(x) + log1p(exp(-abs(x))); }},
    {"hardswish", [](const Tensor& x) { return x * hardsigmoid(x); }},
    {"gelu", [](const Tensor& x) { return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))); }},
    {"gelu_tanh",
     [](const Tensor& x) { return x * sigmoid(std::sqrt(8 / pi) * (x + 0.044715 * x * x * x)); }},
};

using Binary = Tensor (*)(const Tensor&, const Tensor&);
const std::map<std::string_view, Binary> binary{
    {"divide", [](const Tensor& a, const Tensor& b) { return a * reciprocal(b); }},
    {"trunc_divide",
     [](const Tensor& a, const Tensor& b) {
       return is_floating(a.dtype()) ? trunc(careful_quotient(a, b)) : Tensor();
     }},
    {"floor_divide",
     [](const Tensor& a, const Tensor& b) {
       if (is_floating(a.dtype())) return floor(careful_quotient(a, b));
       const Tensor is_rounded_up = logical_and(fmod(a, b) != 0, (a < 0) != (b < 0));
       return trunc_divide(a, b) - astype(is_rounded_up, a.dtype());
     }},
    {"fmod", [](const Tensor& a, const Tensor& b) { return a - trunc_divide(a, b) * b; }},
    {"remainder", [](const Tensor& a, const Tensor& b) { return a - floor_divide(a, b) * b; }},
    {"atan2", [](const Tensor& a, const Tensor& b) { return angle_of(a, b); }},
    {"relu_gradient", [](const Tensor& y, const Tensor& dy) { return where(y <= 0, 0, dy); }},
};

/// These return an undefined tensor for a call that the op's rule can write directly.
using Partial = Tensor (*)(const Call&);
const std::map<std::string_view, Partial> partial{
    {"pow", power},
    {"relu",
     [](const Call& call) {
       return is_floating(call.output().dtype()) ? Tensor() : maximum(call.input(0), 0);
     }},
    {"clip", clip_between_tensors},
    {"add", on_bools_as_integers},
    {"multiply", on_bools_as_integers},
    {"less", comparison},
    {"less_equal", comparison},
    {"minimum", in_signed_order},
    {"maximum", in_signed_order},
    {"astype", unsigned_as_float},
    {"take_along_axis", on_bools_as_integers},
    {"bitcast",
     [](const Call& call) {
       const bool are_integers =
           is_integer(call.input(0).dtype()) && is_integer(call.output().dtype());
       return are_integers && !is_narrow(call.input(0).dtype()) && !is_narrow(call.output().dtype())
                  ? astype(call.input(0), call.output().dtype())
                  : Tensor();
     }},
    {"slice", slice_with_steps},
    {"pad", pad_with_steps},
    {"unfold", unfold_by_indices},
    {"scatter_add", scatter_by_comparing},
    {"reduce", reduction},
    {"matmul",
     [](const Call& call) {
       return is_floating(call.output().dtype()) ? Tensor() : decomposed(call);
     }},
    {"convolution", decomposed_window},
    {"max_pool", decomposed_window},
    {"avg_pool", decomposed_window},
};

}  // namespace

Tensor definition_of(const Call& call) {
  const Op& op = *call.output().node().op;
  if (const auto found = unary.find(op.name); found != unary.end())
    return found->second(call.input(0));
  if (const auto found = binary.find(op.name); found != binary.end())
    return found->second(call.input(0), call.input(1));
  if (const auto found = partial.find(op.name); found != partial.end()) return found->second(call);
  return op.decompose != nullptr ? op.decompose(call) : Tensor();
}

}  // namespace plait::tosa
