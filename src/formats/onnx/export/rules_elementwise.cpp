// Elementwise ops and casts. Those that ONNX lacks are expressed with public ops.
#include <limits>
#include <numbers>

#include "formats/common/spellings.hpp"
#include "formats/onnx/export/rules.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::onnx {
namespace {

/// A string as a template argument.
template <std::size_t size>
struct Word {
  constexpr Word(const char (&text)[size]) {  // NOLINT(*-avoid-c-arrays): a literal is one
    std::ranges::copy(text, letters.begin());
  }
  std::array<char, size> letters{};
};

/// The ONNX op `op` on all inputs.
template <Word op>
OnnxValue as(const Site& n) {
  return n.add(op.letters.data(), n.operands());
}

template <Word on_numbers, Word on_bools>
OnnxValue as_either(const Site& n) {
  return n.dtype() == DType::bool_ ? as<on_bools>(n) : as<on_numbers>(n);
}

OnnxValue converted(const Site& n) { return n.builder.cast(n[0], n.dtype()); }

/// Whether `x` is a matrix times weights in blocks.
bool multiplies_blocks(const Tensor& x) {
  if (!is_op(x, matmul_op) || !is_ranked(x) || x.ndim() != 2) return false;
  const Tensor& weight = x.node().inputs[1];
  return is_op(weight, dequantize_op) && Call(weight).attr<std::int64_t>("block_size") > 0;
}

OnnxValue sum_of(const Site& n) {
  // ONNX Runtime would fuse an Add and an activation into a Gemm, which converts the weights in
  // each run.
  if (multiplies_blocks(n.input(0))) return n.add("Sum", n.operands());
  const Tensor& term = n.input(1);
  const OnnxValue fused = with_bias(n, is_op(term, reshape_op) ? term.node().inputs[0] : term);
  return fused ? fused : as<"Add">(n);
}

OnnxValue equality(const Site& n) {
  const std::optional<Scalar> other = uniform_value(n.input(1));
  const bool negates =
      n.input(0).dtype() == DType::bool_ && other && n.input(1).ndim() == 0 && !other->as<bool>();
  return negates ? n.add("Not", {n[0]}) : as<"Equal">(n);
}

OnnxValue c_remainder(const Site& n) {
  const Tensor& a = n.input(0);
  const Tensor& b = n.input(1);
  return is_floating(n.dtype()) ? n.add("Mod", {n[0], n[1]}, {{"fmod", true}})
                                : n.write(a - (trunc_divide(a, b) * b));
}

OnnxValue python_remainder(const Site& n) {
  if (!is_floating(n.dtype())) return as<"Mod">(n);
  const Tensor& b = n.input(1);
  const Tensor rest = fmod(n.input(0), b);
  return n.write(where(rest * sign(b) < 0, rest + b, rest));
}

OnnxValue python_quotient(const Site& n) {
  const Tensor& a = n.input(0);
  const Tensor& b = n.input(1);
  const Tensor rest = fmod(a, b);
  const Tensor correction = astype(rest * sign(b) < 0, n.dtype());
  if (!is_floating(n.dtype())) return n.write(trunc_divide(a, b) - correction);
  return n.write(where(b == 0, a / b, round((a - rest) / b) - correction));
}

/// ONNX shifts only unsigned integers. A negative number is shifted right by shifting its
/// complement.
OnnxValue shift(const Site& n, const char* direction) {
  const Tensor& x = n.input(0);
  const bool complements = !is_unsigned(n.dtype()) && direction == std::string_view("RIGHT");
  const OnnxValue mask = complements ? n.write(-astype(x < 0, n.dtype())) : OnnxValue();
  const auto flipped = [&](OnnxValue bits) {
    return mask ? n.add("BitwiseXor", {bits, mask}) : bits;
  };
  const OnnxValue moved =
      n.add("BitShift",
            {n.builder.cast(flipped(n[0]), DType::uint64), n.builder.cast(n[1], DType::uint64)},
            {{"direction", direction}});
  return flipped(n.builder.cast(moved, n.dtype()));
}

/// The factor undoes the rounding of 1 + x.
OnnxValue log_of_one_more(const Site& n) {
  const Tensor& x = n.input(0);
  const Tensor sum = x + 1;
  const Tensor is_exact = logical_or(sum == 1, x == std::numeric_limits<double>::infinity());
  return n.write(where(is_exact, x, log(sum) * (x / (sum - 1))));
}

OnnxValue angle(const Site& n) {
  const Tensor& y = n.input(0);
  const Tensor& x = n.input(1);
  // The reciprocal shows the sign of a zero.
  const auto is_negative = [&](const Tensor& v) {
    return astype(v + reciprocal(v) < 0, n.dtype());
  };
  const Tensor slope = where(abs(y) == abs(x), sign(y) * sign(x), y / x);
  return n.write(atan(slope) + (is_negative(x) * (1 - (2 * is_negative(y))) * std::numbers::pi));
}

/// Winitzki's approximation, which is within 0.2%, refined by Newton's method. Where erf is too
/// flat for Newton's method, it is applied to log(erfc(x)) instead, using Laplace's continued
/// fraction.
OnnxValue inverse_erf(const Site& n) {
  constexpr double fit = 0.147;
  constexpr double flat_from = 0.99;
  const Tensor y = widened(n.input(0));
  // Enough to converge to the dtype's precision, from `flat_from` on.
  const int steps = y.dtype() == DType::float64 ? 3 : 2;
  const int terms = y.dtype() == DType::float64 ? 64 : 16;
  const Tensor tail = log1p(y) + log1p(-y);
  const Tensor centre = (tail / 2) + (2 / (std::numbers::pi * fit));
  const Tensor guess = sqrt(abs(sqrt(square(centre) - (tail / fit)) - centre));
  Tensor near = sign(y) * guess;
  Tensor far = guess;
  for (int i = 0; i < steps; ++i) {
    near = near - ((erf(near) - y) * exp(square(near)) / (2 * std::numbers::inv_sqrtpi));
    // erfc(x) = exp(-x²) / (√π · fraction)
    Tensor fraction = far;
    for (int k = terms; k > 0; --k) fraction = far + ((k / 2.0) / fraction);
    far = far - ((square(far) + log(fraction * (1 - abs(y)) / std::numbers::inv_sqrtpi)) /
                 (2 * fraction));
  }
  far = sign(y) * where(abs(y) == 1, guess, far);
  return n.write(astype(where(abs(y) < flat_from, near, far), n.dtype()));
}

OnnxValue clipped(const Site& n) {
  const auto is_number = [&](std::size_t i) { return n.is_ranked(i) && n.input(i).ndim() == 0; };
  return is_floating(n.dtype()) && is_number(1) && is_number(2) ? as<"Clip">(n) : n.by_definition();
}

}  // namespace

Tensor on_portable_dtypes(const Site& n) {
  static constexpr auto logic = std::to_array<std::string_view>(
      {"equal", "not_equal", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"});
  const Op* op = n.output().node().op;
  Tensors inputs = n.inputs();
  const std::span operands = std::span(inputs).subspan(op == &where_op ? 1 : 0);
  const DType dtype = operands.front().dtype();
  if (dtype == DType::bool_ && std::ranges::count(logic, op->name) > 0) return {};
  // A float16 or bfloat16 operand may be combined with a float32 constant.
  const bool mixed = dtype != operands.back().dtype();
  if (!mixed && (is_floating(dtype) || bit_width(dtype) >= 32)) return {};
  for (Tensor& x : operands) x = astype(x, mixed ? DType::float32 : DType::int32);
  return astype(reapply(n.output(), inputs), n.dtype());
}

ExportRules elementwise_export_rules() {
  return {
      {"astype", converted},

      {"add", sum_of},
      {"subtract", as<"Sub">},
      {"multiply", as<"Mul">},
      {"divide", as<"Div">},
      {"pow", as<"Pow">},
      {"abs", as<"Abs">},
      {"sign", as<"Sign">},
      {"negative",
       [](const Site& n) {
         return is_unsigned(n.dtype()) ? n.write(0 - n.input(0)) : as<"Neg">(n);
       }},
      {"square", [](const Site& n) { return n.add("Mul", {n[0], n[0]}); }},
      {"fmod", c_remainder},
      {"remainder", python_remainder},
      {"floor_divide", python_quotient},
      {"trunc_divide",
       [](const Site& n) {
         return is_floating(n.dtype()) ? n.write(trunc(n.input(0) / n.input(1))) : as<"Div">(n);
       }},

      {"reciprocal", as<"Reciprocal">},
      {"sqrt", as<"Sqrt">},
      {"rsqrt", [](const Site& n) { return n.write(reciprocal(sqrt(n.input(0)))); }},
      {"exp", as<"Exp">},
      // Unlike exp(x) - 1, this keeps its precision near zero.
      {"expm1",
       [](const Site& n) { return n.write(tanh(n.input(0) * 0.5) * (exp(n.input(0)) + 1)); }},
      {"log", as<"Log">},
      {"log1p", log_of_one_more},
      {"log2", [](const Site& n) { return n.write(log(n.input(0)) / std::numbers::ln2); }},
      {"log10", [](const Site& n) { return n.write(log(n.input(0)) / std::numbers::ln10); }},
      {"sin", as<"Sin">},
      {"cos", as<"Cos">},
      {"tan", as<"Tan">},
      {"asin", as<"Asin">},
      {"acos", as<"Acos">},
      {"atan", as<"Atan">},
      {"atan2", angle},
      {"sinh", as<"Sinh">},
      {"cosh", as<"Cosh">},
      {"tanh", as<"Tanh">},
      {"asinh", as<"Asinh">},
      {"acosh", as<"Acosh">},
      {"atanh", as<"Atanh">},
      {"erf", as<"Erf">},
      {"erfinv", inverse_erf},
      {"floor", as<"Floor">},
      {"ceil", as<"Ceil">},
      {"round", as<"Round">},
      {"trunc", [](const Site& n) { return n.write(sign(n.input(0)) * floor(abs(n.input(0)))); }},

      {"equal", equality},
      {"not_equal", [](const Site& n) { return n.add("Not", {as<"Equal">(n)}); }},
      {"less", as<"Less">},
      {"less_equal", as<"LessOrEqual">},
      {"isnan",
       [](const Site& n) {
         return is_floating(n.input(0).dtype()) ? as<"IsNaN">(n) : n.write(n.input(0) < n.input(0));
       }},
      {"maximum", as_either<"Max", "Or">},
      {"minimum", as_either<"Min", "And">},
      {"where", as<"Where">},
      {"clip", clipped},

      {"bitwise_and", as_either<"BitwiseAnd", "And">},
      {"bitwise_or", as_either<"BitwiseOr", "Or">},
      {"bitwise_xor", as_either<"BitwiseXor", "Xor">},
      {"bitwise_left_shift", [](const Site& n) { return shift(n, "LEFT"); }},
      {"bitwise_right_shift", [](const Site& n) { return shift(n, "RIGHT"); }},

      {"relu",
       [](const Site& n) {
         return is_floating(n.dtype()) ? as<"Relu">(n) : n.write(maximum(n.input(0), 0));
       }},
      {"relu_gradient",
       [](const Site& n) { return n.write(where(n.input(0) <= 0, 0, n.input(1))); }},
      {"sigmoid", as<"Sigmoid">},
      {"softplus", as<"Softplus">},
      {"hardswish", as<"HardSwish">},
      {"hardsigmoid",
       [](const Site& n) { return n.add("HardSigmoid", {n[0]}, {{"alpha", 1.0 / 6}}); }},
      {"silu", [](const Site& n) { return n.write(n.input(0) * sigmoid(n.input(0))); }},
      {"gelu",
       [](const Site& n) {
         // Halving comes first, since twice x may overflow.
         return n.write(n.input(0) * 0.5 * (erf(n.input(0) / std::numbers::sqrt2) + 1));
       }},
      {"gelu_tanh", [](const Site& n) { return n.write(gelu_by_tanh(n.input(0))); }},
  };
}

}  // namespace plait::onnx
