// The layers: each holds its state and options, and calls one op.
#include <algorithm>
#include <cmath>
#include <string>

#include "core/fail.hpp"
#include "core/graph.hpp"
#include "ops/records.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/random.hpp"

namespace plait::nn {
namespace {

void check_positive(std::string_view layer, std::string_view name, std::int64_t value) {
  if (value < 1) fail("{}: {} must be at least 1, not {}", layer, name, value);
}

/// PyTorch draws both weights and biases from ±1 / sqrt(the inputs of one output).
double default_bound(const Shape& weight_shape) {
  return 1 / std::sqrt(element_count({weight_shape.begin() + 1, weight_shape.end()}));
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  check_positive("Linear", "in_features", in_features);
  check_positive("Linear", "out_features", out_features);
  const Shape shape{out_features, in_features};
  const double bound = default_bound(shape);
  weight = register_parameter("weight", uniform(shape, -bound, bound));
  if (options.bias) bias = register_parameter("bias", uniform({out_features}, -bound, bound));
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Ints& kernel_size,
               const Conv2dOptions& options)
    : options_{.stride = options.stride,
               .padding = options.padding,
               .dilation = options.dilation,
               .groups = options.groups,
               .auto_pad = options.auto_pad} {
  check_positive("Conv2d", "in_channels", in_channels);
  check_positive("Conv2d", "out_channels", out_channels);
  check_positive("Conv2d", "groups", options.groups);
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0) {
    fail("Conv2d: {} groups must divide both the {} in_channels and the {} out_channels",
         options.groups, in_channels, out_channels);
  }
  const std::vector<std::int64_t>& kernel = kernel_size.values();
  if (kernel.empty() || kernel.size() > 2) {
    fail("Conv2d: kernel_size must have one or two values, not {}", kernel.size());
  }
  check_positive("Conv2d", "kernel_size", std::ranges::min(kernel));

  const Shape shape{out_channels, in_channels / options.groups, kernel.front(), kernel.back()};
  const double bound = default_bound(shape);
  weight = register_parameter("weight", uniform(shape, -bound, bound));
  if (options.bias) bias = register_parameter("bias", uniform({out_channels}, -bound, bound));
}

Tensor Conv2d::forward(const Tensor& x) const { return conv2d(x, weight, bias, options_); }

BatchNorm2d::BatchNorm2d(std::int64_t num_features, const BatchNorm2dOptions& options)
    : options_(options) {
  check_positive("BatchNorm2d", "num_features", num_features);
  if (options.affine) {
    weight = register_parameter("weight", ones(num_features));
    bias = register_parameter("bias", zeros(num_features));
  }
  running_mean = register_buffer("running_mean", zeros(num_features));
  running_var = register_buffer("running_var", ones(num_features));
  num_batches_tracked =
      register_buffer("num_batches_tracked", zeros(Shape{}, {.dtype = DType::int64}));
}

Tensor BatchNorm2d::forward(const Tensor& x) const {
  Tensor y = batch_norm_layer(x, running_mean, running_var, weight, bias, training(),
                              options_.momentum, options_.eps);
  // A Model is recorded once for both modes, so it must not hold the count.
  const Trace* trace = Trace::current();
  if (training() && (trace == nullptr || trace->mode() == Trace::Mode::modules)) {
    num_batches_tracked.assign(num_batches_tracked + 1);
  }
  return y;
}

MaxPool2d::MaxPool2d(Ints kernel_size, PoolOptions options)
    : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

Tensor MaxPool2d::forward(const Tensor& x) const { return max_pool2d(x, kernel_size_, options_); }

AvgPool2d::AvgPool2d(Ints kernel_size, PoolOptions options)
    : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

Tensor AvgPool2d::forward(const Tensor& x) const { return avg_pool2d(x, kernel_size_, options_); }

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Ints output_size) : output_size_(std::move(output_size)) {}

Tensor AdaptiveAvgPool2d::forward(const Tensor& x) const {
  return adaptive_avg_pool2d(x, output_size_);
}

Tensor ReLU::forward(const Tensor& x) const { return relu(x); }

Flatten::Flatten(int start_dim, int end_dim) : start_dim_(start_dim), end_dim_(end_dim) {}

Tensor Flatten::forward(const Tensor& x) const { return flatten(x, start_dim_, end_dim_); }

void Sequential::append(std::shared_ptr<Module> module) {
  if (!module) fail("Sequential: module {} is null", size());
  modules_.push_back(register_module(std::to_string(size()), std::move(module)));
}

const std::shared_ptr<Module>& Sequential::operator[](std::int64_t index) const {
  const std::int64_t count = std::ssize(modules_);
  if (index < -count || index >= count) {
    fail("Sequential: index {} is out of range for {} modules", index, count);
  }
  return modules_[index < 0 ? index + count : index];
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor y = x;
  for (const auto& module : modules_) y = (*module)(y);
  return y;
}

}  // namespace plait::nn
