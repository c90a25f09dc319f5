// Weight initialisers.
#include "plait/nn/init.hpp"

#include <cmath>
#include <map>
#include <numbers>

#include "core/tensor/layout.hpp"
#include "nn/support.hpp"
#include "plait/random.hpp"

namespace plait::nn::init {
namespace {

/// The TensorOptions for a new value of `tensor`. Throws unless it is a variable of known size.
TensorOptions like(const Tensor& tensor) {
  if (!tensor.is_variable()) fail("init: the tensor is a value, not a variable or a parameter");
  if (is_unsized(tensor))
    fail("init: the size of {} is not known until its lazy layer has been called",
         to_string(tensor.shape()));
  return {tensor.dtype(), tensor.device()};
}

Tensor assigned(const Tensor& tensor, const Tensor& value) {
  tensor.assign(value);
  return tensor;
}

/// The fan-in or the fan-out of a weight.
double fan_of(const Tensor& weight, FanMode mode) {
  like(weight);
  Shape shape = weight.shape();
  if (shape.size() < 2)
    fail("init: a weight must be [outputs, inputs, kernel...], not {}", to_string(shape));
  shape[mode == FanMode::fan_in ? 0 : 1] = 1;
  return static_cast<double>(std::max<std::int64_t>(element_count(shape), 1));
}

double xavier_deviation(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan_of(weight, FanMode::fan_in) + fan_of(weight, FanMode::fan_out)));
}

double kaiming_deviation(const Tensor& weight, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan_of(weight, options.mode));
}

Tensor uniform_with_deviation(const Tensor& tensor, double deviation) {
  const double bound = std::numbers::sqrt3 * deviation;
  return uniform_(tensor, -bound, bound);
}

}  // namespace

Tensor constant_(const Tensor& tensor, double value) {
  return assigned(tensor, full(tensor.shape(), value, like(tensor)));
}
Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }

Tensor uniform_(const Tensor& tensor, double a, double b) {
  return assigned(tensor, uniform(tensor.shape(), a, b, like(tensor)));
}
Tensor normal_(const Tensor& tensor, double mean, double std) {
  return assigned(tensor, normal(tensor.shape(), mean, std, like(tensor)));
}
Tensor trunc_normal_(const Tensor& tensor, double mean, double std, double a, double b) {
  return assigned(tensor, truncated_normal(tensor.shape(), mean, std, a, b, like(tensor)));
}

double calculate_gain(const std::string& nonlinearity, double param) {
  static const std::map<std::string_view, double> gains{
      {"linear", 1},           {"conv1d", 1},
      {"conv2d", 1},           {"conv3d", 1},
      {"conv_transpose1d", 1}, {"conv_transpose2d", 1},
      {"conv_transpose3d", 1}, {"sigmoid", 1},
      {"tanh", 5.0 / 3},       {"relu", std::numbers::sqrt2},
      {"selu", 0.75},
  };
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + (param * param)));
  const auto found = gains.find(nonlinearity);
  if (found == gains.end())
    fail("init: \"{}\" has no gain; linear, sigmoid, tanh, relu, leaky_relu and selu have",
         nonlinearity);
  return found->second;
}

Tensor xavier_uniform_(const Tensor& tensor, double gain) {
  return uniform_with_deviation(tensor, xavier_deviation(tensor, gain));
}
Tensor xavier_normal_(const Tensor& tensor, double gain) {
  return normal_(tensor, 0, xavier_deviation(tensor, gain));
}

Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_deviation(tensor, kaiming_deviation(tensor, options));
}
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal_(tensor, 0, kaiming_deviation(tensor, options));
}

}  // namespace plait::nn::init
