// Activations: as settings of other layers, as layers, and as ops.
#include "plait/activations.hpp"

#include <cmath>

#include "formats/keras/layers/families.hpp"

namespace plait::keras {
namespace {

using X = const Tensor&;

/// The value that replaces a masked score.
constexpr double masked_score = -1e9;

Tensor squareplus(X x, double b) { return (x + sqrt(square(x) + b)) / 2; }
Tensor sparse_plus(X x) { return where(x < 1, square(relu(x + 1)) / 4, x); }
Tensor sparse_sigmoid(X x) { return clip((x + 1) / 2, 0, 1); }

/// relu(x - threshold), for the threshold that makes the result sum to 1. That is the highest of
/// the thresholds that would be right if exactly the k largest elements were kept.
Tensor sparsemax(X x, int axis) {
  const Tensor sums = cumulative_sum(sort(x, axis, true), axis);
  const Tensor counts = along(axis, x.ndim(), arange(extent(x, axis))) + 1;
  return relu(x - max((sums - 1) / counts, axis, keepdims));
}

Tensor softmax_over(X x, const Integers& axes) {
  if (axes.size() == 1) return softmax(x, static_cast<int>(axes.front()));
  return exp(x - logsumexp(x, axes, keepdims));
}

Tensor softmax_layer(S s) {
  const Integers axes = s["axis"].integers({-1});
  const Tensor mask = s.mask();
  if (!mask.defined()) return softmax_over(s.real_input(), axes);
  const Tensor y = softmax_over(where(mask, s.real_input(), masked_score), axes);
  return s.layer.dialect.softmax_zeroes_masked() ? where(mask, y, 0) : y;
}

Tensor rectified(S s) {
  const Tensor x = s.real_input();
  const double slope = s["negative_slope"].real(0);
  const double start = s["threshold"].real(0);
  const double cap = s["max_value"].real(INFINITY);
  if (start == 0 && std::isinf(cap)) return slope == 0 ? relu(x) : leaky_relu(x, slope);
  Tensor y = start == 0 ? x : threshold(x, start, 0);
  if (!std::isinf(cap)) y = hardtanh(y, 0, cap);
  return slope == 0 ? y : y - slope * relu(start - x);
}

Tensor gelu_op(S s) {
  const bool approximates = s["approximate"].flag(!s.layer.dialect.is_keras_2());
  return gelu(s.input(), approximates ? GeluApproximation::tanh : GeluApproximation::none);
}

}  // namespace

std::string function_name(const KerasValue& setting) {
  if (!setting.is<KerasValue::Dict>()) return setting.given() ? setting.text() : "linear";
  return (setting["config"].is<std::string>() ? setting["config"] : setting["class_name"]).text();
}

Activation find_activation(const KerasValue& setting, Dialect dialect) {
  static const std::map<std::string_view, Tensor (*)(X)> functions{
      {"celu", [](X x) { return celu(x); }},
      {"elu", [](X x) { return elu(x); }},
      {"exponential", exp},
      {"gelu", [](X x) { return gelu(x); }},
      {"glu", [](X x) { return glu(x); }},
      {"hard_shrink", [](X x) { return hardshrink(x); }},
      {"hard_sigmoid", hardsigmoid},
      {"hard_silu", hardswish},
      {"hard_swish", hardswish},
      {"hard_tanh", [](X x) { return hardtanh(x); }},
      {"leaky_relu", [](X x) { return leaky_relu(x, 0.2); }},
      {"linear", [](X x) { return x; }},
      {"log_sigmoid", logsigmoid},
      {"log_softmax", [](X x) { return log_softmax(x); }},
      {"log_softmax_v2", [](X x) { return log_softmax(x); }},
      {"mish", mish},
      {"relu", relu},
      {"relu6", relu6},
      {"selu", selu},
      {"sigmoid", sigmoid},
      {"silu", silu},
      {"soft_shrink", [](X x) { return softshrink(x); }},
      {"softmax", [](X x) { return softmax(x); }},
      {"softmax_v2", [](X x) { return softmax(x); }},
      {"softplus", softplus},
      {"softsign", softsign},
      {"sparse_plus", sparse_plus},
      {"sparse_sigmoid", sparse_sigmoid},
      {"sparsemax", [](X x) { return sparsemax(x, -1); }},
      {"squareplus", [](X x) { return squareplus(x, 4); }},
      {"swish", silu},
      {"tanh", tanh},
      {"tanh_shrink", tanhshrink},
  };
  if (Activation custom = find_custom_function(setting, dialect)) return custom;
  const std::string name = function_name(setting);
  if (name == "hard_sigmoid" && dialect.is_keras_2())
    return [](X x) { return clip(0.2 * x + 0.5, 0, 1); };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

Tensor activated(const Site& s, const Tensor& y) {
  if (s.layer.part("activation") != nullptr)
    return KerasValue(s.call("activation", y).leaves()).at(0).tensor();
  // require_support() checks a layer's setting, but not an argument of its call.
  const Activation function = find_activation(s["activation"], s.layer.dialect);
  if (!function) fail("there is no activation \"{}\"", function_name(s["activation"]));
  return function(y);
}

Rules activation_rules() {
  return {
      {"Activation", "activation", [](S s) { return activated(s, s.real_input()); }, keeps_mask},
      {"ReLU ops.ReLU", "max_value negative_slope/alpha threshold", rectified, keeps_mask},
      {"LeakyReLU", "negative_slope/alpha",
       [](S s) { return leaky_relu(s.real_input(), s["negative_slope"].real(0.3)); }, keeps_mask},
      {"PReLU",
       "shared_axes",
       [](S s) {
         const Tensor x = s.real_input();
         return where(x > 0, x, x * s.weight("alpha"));
       },
       {.weights = [](const Layer&) { return Weights{{"alpha"}}; }, .keeps_mask = true}},
      {"ELU ops.Elu tf.elu", "alpha;", [](S s) { return elu(s.real_input(), s["alpha"].real(1)); },
       keeps_mask},
      {"ThresholdedReLU", "theta",
       [](S s) { return threshold(s.real_input(), s["theta"].real(1), 0); }, keeps_mask},
      {"Softmax", "mask; axis", softmax_layer, keeps_mask},

      {"ops.Relu tf.relu tf.Relu", "", unary<relu>},
      {"ops.Relu6 tf.relu6 tf.Relu6", "", unary<relu6>},
      {"ops.Sigmoid tf.sigmoid tf.Sigmoid", "", unary<sigmoid>},
      {"ops.Silu tf.silu tf.swish", "beta=1", unary<silu>},
      {"ops.Softplus tf.softplus tf.Softplus", "", unary<softplus>},
      {"ops.Softsign tf.softsign", "", unary<softsign>},
      {"ops.Selu tf.selu", "", unary<selu>},
      {"ops.Mish", "", unary<mish>},
      {"ops.LogSigmoid tf.log_sigmoid", "", unary<logsigmoid>},
      {"ops.HardSigmoid", "", unary<hardsigmoid>},
      {"ops.HardSilu", "", unary<hardswish>},
      {"ops.TanhShrink", "", unary<tanhshrink>},
      {"ops.SparsePlus", "", unary<sparse_plus>},
      {"ops.SparseSigmoid", "", unary<sparse_sigmoid>},
      {"ops.HardTanh", "", [](S s) { return hardtanh(s.input()); }},
      {"ops.Gelu tf.gelu", "approximate;", gelu_op},
      {"ops.LeakyRelu tf.leaky_relu tf.LeakyRelu", "negative_slope/alpha;",
       [](S s) { return leaky_relu(s.input(), s["negative_slope"].real(0.2)); }},
      {"ops.Celu", "alpha", [](S s) { return celu(s.input(), s["alpha"].real(1)); }},
      {"ops.Squareplus", "b", [](S s) { return squareplus(s.input(), s["b"].real(4)); }},
      {"ops.SoftShrink", "threshold",
       [](S s) { return softshrink(s.input(), s["threshold"].real(0.5)); }},
      {"ops.HardShrink", "threshold",
       [](S s) { return hardshrink(s.input(), s["threshold"].real(0.5)); }},
      {"ops.Threshold", "threshold default_value",
       [](S s) { return threshold(s.input(), s["threshold"].real(), s["default_value"].real()); }},
      {"ops.Glu", "axis", [](S s) { return glu(s.input(), s["axis"].integer(-1)); }},
      {"ops.Softmax tf.softmax tf.Softmax", "axis;",
       [](S s) { return softmax_over(s.input(), s["axis"].integers({-1})); }},
      {"ops.LogSoftmax tf.log_softmax", "axis;",
       [](S s) { return log_softmax(s.input(), s["axis"].integer(-1)); }},
      {"ops.Sparsemax", "axis", [](S s) { return sparsemax(s.input(), s["axis"].integer(-1)); }},
  };
}

}  // namespace plait::keras
