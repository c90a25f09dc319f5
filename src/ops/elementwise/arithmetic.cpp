// The scalar table: arithmetic, and casts.
#include <cmath>

#include "core/tensor/variable.hpp"
#include "ops/elementwise/narrowing.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "plait/interop.hpp"

namespace plait {
namespace {

template <class T>
constexpr bool is_negative(T x) {
  return std::is_signed_v<T> && x < T{};
}

template <class T>
T negated(T x) {
  if constexpr (std::is_integral_v<T>) return static_cast<T>(0 - static_cast<std::uint64_t>(x));
  return -x;
}

constexpr auto c_quotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_floating_point_v<T>) return std::trunc(a / b);
  if (b == 0) return 0;
  return is_negative(b) && b == T(-1) ? negated(a) : a / b;
};

constexpr auto c_remainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (is_negative(b) && b == T(-1)) ? 0 : a % b;
  }
};

/// Whether rounding the quotient down differs from rounding it toward zero.
template <class T>
bool rounds_differently(T a, T b) {
  const T rest = c_remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b);
}

constexpr auto python_quotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    // Not floor(a / b), which may round up to a whole number first.
    if (b == 0) return a / b;
    return std::round((a - std::fmod(a, b)) / b) - T(rounds_differently(a, b));
  } else {
    return c_quotient(a, b) - T(rounds_differently(a, b));
  }
};

constexpr auto power = []<class T>(T base, T exponent) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    std::uint64_t result = 1;
    auto factor = static_cast<std::uint64_t>(base);
    for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1U) {
      if ((bits & 1U) != 0) result *= factor;
      factor *= factor;
    }
    return static_cast<T>(result);
  }
};

/// Rewrites common exponents as cheaper ops.
Tensor simplify_power(const Call& call) {
  const Tensor& x = call.input(0);
  const std::optional<Scalar> exponent = uniform_value(call.input(1));
  if (!exponent || call.input(1).requires_grad() || x.shape() != call.output().shape() ||
      x.dtype() != call.output().dtype() || !is_floating(x.dtype())) {
    return {};
  }
  const auto n = exponent->as<double>();
  if (n == 1) return x;
  if (n == 2) return square(x);
  if (n == 3 && !is_half(x.dtype())) return square(x) * x;
  if (n == 0.5) return sqrt(x);
  if (n == -0.5) return rsqrt(x);
  return n == -1 ? reciprocal(x) : Tensor();
}

const Op sign_op = ordered_row(
    "sign", []<class T>(T a) { return is_negative(a) ? T(-1) : (a > 0 ? T(1) : a); },
    "pick({a} > {t}(0), {t}(1), pick({a} < {t}(0), {t}(-1), {a}))");

const Op trunc_divide_op =
    ordered_row("trunc_divide", c_quotient, "trunc({a} / {b})", nullptr, "plait_idiv({a}, {b})");

const Op floor_divide_op =
    ordered_row("floor_divide", python_quotient, "plait_floor_divide({a}, {b})");

const Op fmod_op = ordered_row(
    "fmod", c_remainder, "fmod({a}, {b})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      return i == 0 ? dy : -dy * trunc_divide(call.input(0), call.input(1));
    },
    "plait_imod({a}, {b})");

const Op remainder_op = ordered_row(
    "remainder",
    []<class T>(T a, T b) { return c_remainder(a, b) + (rounds_differently(a, b) ? b : T{}); },
    "plait_remainder({a}, {b})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      return i == 0 ? dy : -dy * floor_divide(call.input(0), call.input(1));
    });

/// Applies a binary scalar op. As in PyTorch, a plain number keeps float32 precision next to a
/// half-precision tensor.
Tensor arithmetic(const Op& op, const TensorLike& a, const TensorLike& b) {
  DType dtype = common_dtype(a, b);
  if (&op == &divide_op && !is_floating(dtype)) dtype = DType::float32;
  const auto operand = [dtype](const TensorLike& x) {
    return as_tensor(x, x.number() && is_half(dtype) ? DType::float32 : dtype);
  };
  return apply(op, {operand(a), operand(b)});
}

Tensor& update(Tensor& target, const Tensor& value) {
  update_in_place(target, value);
  return target;
}

}  // namespace

const Op add_op = ring_row(
    "add", [](auto a, auto b) { return a + b; }, "{a} + {b}",
    [](const Call&, const Tensor& dy, std::size_t) { return dy; });

const Op subtract_op = ring_row(
    "subtract", [](auto a, auto b) { return a - b; }, "{a} - {b}",
    [](const Call&, const Tensor& dy, std::size_t i) { return i == 0 ? dy : -dy; });

const Op multiply_op = ring_row(
    "multiply", [](auto a, auto b) { return a * b; }, "{a} * {b}",
    [](const Call& call, const Tensor& dy, std::size_t i) { return dy * call.input(1 - i); });

const Op divide_op = real_row(
    "divide", [](double a, double b) { return a / b; }, "{a} / {b}",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      return i == 0 ? dy / call.input(1) : -dy * call.output() / call.input(1);
    });

const Op negative_op = ring_row(
    "negative", [](auto a) { return negated(a); }, "-{a}",
    [](const Call&, const Tensor& dy, std::size_t) { return -dy; });

const Op square_op = ring_row(
    "square", [](auto a) { return a * a; }, "{a} * {a}",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * 2 * call.input(0); });

const Op abs_op = ordered_row(
    "abs", []<class T>(T a) { return is_negative(a) ? negated(a) : a + T{}; }, "fabs({a})",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * sign(call.input(0)); },
    "pick({a} < {t}(0), {t}(0 - {a}), {a})");

const Op pow_op = [] {
  Op op = ordered_row(
      "pow", power, "pow({a}, {b})",
      [](const Call& call, const Tensor& dy, std::size_t i) {
        const Tensor& base = call.input(0);
        const Tensor& exponent = call.input(1);
        // At zero, both formulas would multiply zero by infinity.
        if (i == 0) return dy * exponent * pow(base, where(exponent == 0, 1, exponent) - 1);
        return dy * call.output() * log(where(logical_and(base == 0, exponent >= 0), 1, base));
      },
      "plait_ipow({a}, {b})");
  op.expand = simplify_power;
  return op;
}();

const Op astype_op{
    .name = "astype",
    .dtype = dtype_attribute,
    .shape = same_as_input,
    .gradient = [](const Call&, const Tensor& dy) -> Tensors { return {dy}; },
    .reference =
        [](const Call& call, const Tensor& result) {
          call.input(0).copy_to(mutable_data(result), result.dtype());
        },
};

Tensor astype(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return read(x);
  if (is_narrow(dtype)) return narrowed(x, dtype);
  if (is_narrow(x.dtype())) return astype(unpacked(x), dtype);
  return apply(astype_op, {x}, {{"dtype", dtype}});
}

Tensor negative(const Tensor& x) { return apply(negative_op, {x}); }
Tensor abs(const Tensor& x) { return apply(abs_op, {x}); }
Tensor sign(const Tensor& x) { return apply(sign_op, {x}); }
Tensor square(const Tensor& x) { return apply(square_op, {x}); }

Tensor add(const TensorLike& a, const TensorLike& b) { return arithmetic(add_op, a, b); }
Tensor subtract(const TensorLike& a, const TensorLike& b) { return arithmetic(subtract_op, a, b); }
Tensor multiply(const TensorLike& a, const TensorLike& b) { return arithmetic(multiply_op, a, b); }
Tensor divide(const TensorLike& a, const TensorLike& b) { return arithmetic(divide_op, a, b); }
Tensor pow(const TensorLike& base, const TensorLike& exponent) {
  return arithmetic(pow_op, base, exponent);
}

Tensor floor_divide(const TensorLike& a, const TensorLike& b) {
  return apply_binary(floor_divide_op, a, b);
}
Tensor remainder(const TensorLike& a, const TensorLike& b) {
  return apply_binary(remainder_op, a, b);
}
Tensor trunc_divide(const TensorLike& a, const TensorLike& b) {
  return apply_binary(trunc_divide_op, a, b);
}
Tensor fmod(const TensorLike& a, const TensorLike& b) { return apply_binary(fmod_op, a, b); }

Tensor& operator+=(Tensor& a, const TensorLike& b) { return update(a, a + b); }
Tensor& operator-=(Tensor& a, const TensorLike& b) { return update(a, a - b); }
Tensor& operator*=(Tensor& a, const TensorLike& b) { return update(a, a * b); }
Tensor& operator/=(Tensor& a, const TensorLike& b) { return update(a, a / b); }

}  // namespace plait
