// The ops of plait/elementwise.hpp.
#include "plait/elementwise.hpp"

#include "core/inplace.hpp"
#include "enums.hpp"
#include "plait/activations.hpp"

namespace plait::python {

namespace {

using Unary = std::pair<const char*, Tensor (*)(const Tensor&)>;
using Binary = std::pair<const char*, Tensor (*)(const TensorLike&, const TensorLike&)>;

constexpr std::array unary_ops = std::to_array<Unary>({
    {"negative", negative},
    {"abs", abs},
    {"sign", sign},
    {"square", square},
    {"reciprocal", reciprocal},
    {"sqrt", sqrt},
    {"rsqrt", rsqrt},
    {"exp", exp},
    {"expm1", expm1},
    {"log", log},
    {"log1p", log1p},
    {"sin", sin},
    {"cos", cos},
    {"tanh", tanh},
    {"tan", tan},
    {"asin", asin},
    {"acos", acos},
    {"atan", atan},
    {"sinh", sinh},
    {"cosh", cosh},
    {"asinh", asinh},
    {"acosh", acosh},
    {"atanh", atanh},
    {"log2", log2},
    {"log10", log10},
    {"isfinite", isfinite},
    {"erf", erf},
    {"erfinv", erfinv},
    {"bitwise_invert", bitwise_invert},
    {"floor", floor},
    {"ceil", ceil},
    {"trunc", trunc},
    {"round", round},
    {"isnan", isnan},
    {"isinf", isinf},
    {"logical_not", logical_not},
    {"sigmoid", sigmoid},
    {"logsigmoid", logsigmoid},
    {"softsign", softsign},
    {"tanhshrink", tanhshrink},
});

/// The activations that have an `inplace` argument in PyTorch.
constexpr std::array activations = std::to_array<Unary>({
    {"relu", relu},
    {"relu6", relu6},
    {"selu", selu},
    {"silu", silu},
    {"mish", mish},
    {"hardsigmoid", hardsigmoid},
    {"hardswish", hardswish},
});

constexpr std::array binary_ops = std::to_array<Binary>({
    {"add", add},
    {"subtract", subtract},
    {"multiply", multiply},
    {"divide", divide},
    {"floor_divide", floor_divide},
    {"remainder", remainder},
    {"trunc_divide", trunc_divide},
    {"fmod", fmod},
    {"pow", pow},
    {"atan2", atan2},
    {"maximum", maximum},
    {"minimum", minimum},
    {"equal", equal},
    {"not_equal", not_equal},
    {"less", less},
    {"less_equal", less_equal},
    {"greater", greater},
    {"greater_equal", greater_equal},
    {"logical_and", logical_and},
    {"logical_or", logical_or},
    {"logical_xor", logical_xor},
    {"bitwise_and", bitwise_and},
    {"bitwise_or", bitwise_or},
    {"bitwise_xor", bitwise_xor},
    {"bitwise_left_shift", bitwise_left_shift},
    {"bitwise_right_shift", bitwise_right_shift},
});

}  // namespace

void bind_elementwise(nb::module_& m) {
  for (const auto& [name, function] : unary_ops) m.def(name, wrap(function), "x"_a);
  for (const auto& [name, function] : activations) def_with_inplace(m, name, function);
  for (const auto& [name, function] : binary_ops) m.def(name, wrap(function), "a"_a, "b"_a);
  m.def("astype", wrap(&astype), "x"_a, "dtype"_a);
  for (const char* name : {"clip", "clamp"})
    m.def(name, wrap(&clip), "x"_a, "min"_a = nb::none(), "max"_a = nb::none());
  m.def("where", wrap(&where), "condition"_a, "if_true"_a, "if_false"_a);
  def_with_inplace(m, "leaky_relu", leaky_relu, "negative_slope"_a = 0.01);
  m.def("gelu", wrap(&gelu), "x"_a, "approximate"_a = "none");
  m.def("softplus", wrap([](const Tensor& x, double beta) { return softplus(x, beta); }), "x"_a,
        "beta"_a = 1.0);
  def_with_inplace(m, "hardtanh", hardtanh, "min_val"_a = -1.0, "max_val"_a = 1.0);
  m.def("prelu", wrap(&prelu), "x"_a, "weight"_a);
  def_with_inplace(m, "threshold", threshold, "threshold"_a, "value"_a);
  def_with_inplace(m, "elu", elu, "alpha"_a = 1.0);
  def_with_inplace(m, "celu", celu, "alpha"_a = 1.0);
  m.def("hardshrink", wrap(&hardshrink), "x"_a, "lambd"_a = 0.5);
  m.def("softshrink", wrap(&softshrink), "x"_a, "lambd"_a = 0.5);
}

}  // namespace plait::python
