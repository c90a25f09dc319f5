// Initialisers. Each assigns to the variable `tensor`, and returns it.
#pragma once

#include <string>

#include "plait/tensor.hpp"

namespace plait::nn::init {

Tensor constant_(const Tensor& tensor, double value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
Tensor uniform_(const Tensor& tensor, double a = 0, double b = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
/// The normal distribution, truncated to the values from `a` to `b`.
Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2,
                     double b = 2);

/// The gain that preserves the variance across an activation: "linear", "conv2d" and similar,
/// "sigmoid", "tanh", "relu", "selu", or "leaky_relu", whose slope is `param`.
double calculate_gain(const std::string& nonlinearity, double param = 0.01);

// The initialisers below take weights of [outputs, inputs, kernel...].

/// Glorot and Bengio (2010): a variance of gain² · 2 / (fan in + fan out).
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
/// As xavier_uniform_(), with a normal distribution.
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);

enum class FanMode : std::uint8_t { fan_in, fan_out };
struct KaimingOptions {
  /// The slope of "leaky_relu".
  double a = 0;
  FanMode mode = FanMode::fan_in;
  std::string nonlinearity = "leaky_relu";
};
/// He et al. (2015): a variance of gain² / fan.
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
/// As kaiming_uniform_(), with a normal distribution.
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});

}  // namespace plait::nn::init
