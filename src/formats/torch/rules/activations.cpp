#include "plait/activations.hpp"

#include <cmath>

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

Tensor gaussian_unit(const Node& n) {
  const std::string_view form = n.text("approximate", "none");
  if (form != "none" && form != "tanh") fail("there is no approximation \"{}\"", form);
  return gelu(n[0], form == "tanh" ? GeluApproximation::tanh : GeluApproximation::none);
}

Tensor exponential_unit(const Node& n) {
  const Tensor x = n[0];
  const double alpha = n.real("alpha", 1);
  if (n.real("input_scale", 1) == 1) return scaled(elu(x, alpha), n, "scale");
  return scaled(where(x > 0, x, elu(x * n.real("input_scale"), alpha)), n, "scale");
}

Tensor smooth_relu(const Node& n) {
  // Above the default threshold, softplus(x) equals x in float32.
  constexpr double usual_threshold = 20;
  const double beta = n.real("beta", 1);
  const double threshold = n.real("threshold", usual_threshold);
  const Tensor y = softplus(n[0], beta);
  return threshold >= usual_threshold ? y : where(n[0] * beta > threshold, n[0], y);
}

template <Tensor (*function)(const Tensor&, int)>
Tensor along_dim(const Node& n) {
  return n[0].ndim() == 0 ? function(flatten(n.cast(0)), 0).reshape(Shape{})
                          : function(n.cast(0), n.axis("dim"));
}

/// A row that is all -inf gives zeros.
Tensor safe_softmax(const Tensor& x, int axis) {
  const Tensor masked = max(x, axis, keepdims) == -HUGE_VAL;
  return where(masked, 0, softmax(where(masked, 0, x), axis));
}

}  // namespace

Rules activation_rules() {
  return {
      {"relu", unary<relu>},
      {"relu6", unary<relu6>},
      {"hardtanh", [](N n) { return hardtanh(n[0], n.real("min_val", -1), n.real("max_val", 1)); }},
      {"leaky_relu", [](N n) { return leaky_relu(n[0], n.real("negative_slope", 0.01)); }},
      {"prelu", [](N n) { return prelu(n.cast(0), n.cast(1)); }},
      {"_prelu_kernel", [](N n) { return where(n[0] > 0, n[0], n[0] * n[1]); }},
      {"threshold", [](N n) { return threshold(n[0], n.real("threshold"), n.real("value")); }},
      {"elu", exponential_unit},
      {"celu", [](N n) { return celu(n[0], n.real("alpha", 1)); }},
      {"selu", unary<selu>},
      {"gelu", gaussian_unit},
      {"silu", unary<silu>},
      {"mish", unary<mish>},
      {"sigmoid special_expit", unary<sigmoid>},
      {"hardsigmoid", unary<hardsigmoid>},
      {"hardswish", unary<hardswish>},
      {"log_sigmoid log_sigmoid_forward", unary<logsigmoid>},
      {"softplus", smooth_relu},
      {"hardshrink", [](N n) { return hardshrink(n[0], n.real("lambd", 0.5)); }},
      {"softshrink", [](N n) { return softshrink(n[0], n.real("lambd", 0.5)); }},
      {"glu", [](N n) { return glu(n[0], n.axis("dim", -1)); }},
      {"softmax _softmax special_softmax", along_dim<softmax>},
      {"log_softmax _log_softmax special_log_softmax", along_dim<log_softmax>},
      {"_safe_softmax", along_dim<safe_softmax>},
  };
}

}  // namespace plait::torch
