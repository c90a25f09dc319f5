// Layers, with PyTorch's names, defaults, initial distributions and state_dict keys. Their state is
// float32 and is made on get_device(). State that an option turns off is an undefined tensor.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "plait/functional.hpp"
#include "plait/module.hpp"

namespace plait::nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  /// [out_features, in_features]
  Tensor weight;
  Tensor bias;
};

/// The lists are read as those of ConvOptions.
struct Conv2dOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  AutoPad auto_pad = AutoPad::none;
};

class Conv2d : public Module {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Ints& kernel_size,
         const Conv2dOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  /// [out_channels, in_channels / groups, kernel height, kernel width]
  Tensor weight;
  Tensor bias;

 private:
  ConvOptions options_;
};

struct BatchNorm2dOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  /// Whether there are a weight and a bias.
  bool affine = true;
};

class BatchNorm2d : public Module {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNorm2dOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  /// The calls in training mode. Those of a Model that was traced from the layer do not count.
  Tensor num_batches_tracked;

 private:
  BatchNorm2dOptions options_;
};

class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Ints kernel_size, PoolOptions options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  Ints kernel_size_;
  PoolOptions options_;
};

class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Ints kernel_size, PoolOptions options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  Ints kernel_size_;
  PoolOptions options_;
};

class AdaptiveAvgPool2d : public Module {
 public:
  explicit AdaptiveAvgPool2d(Ints output_size);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  Ints output_size_;
};

class ReLU : public Module {
 public:
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
};

class Flatten : public Module {
 public:
  explicit Flatten(int start_dim = 1, int end_dim = -1);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  int start_dim_;
  int end_dim_;
};

/// Runs modules one after the other. They are named "0", "1", ...
class Sequential : public Module {
 public:
  Sequential() = default;
  /// Takes modules, or shared pointers to them: Sequential(Linear(4, 8), ReLU(), Linear(8, 2)).
  template <class... Modules>
    requires(sizeof...(Modules) > 0 && ((std::derived_from<Modules, Module> ||
                                         std::convertible_to<Modules, std::shared_ptr<Module>>) &&
                                        ...))
  explicit Sequential(Modules... modules) {
    (append(std::move(modules)), ...);
  }

  void append(std::shared_ptr<Module> module);
  template <std::derived_from<Module> M>
  void append(M module) {
    append(std::make_shared<M>(std::move(module)));
  }

  [[nodiscard]] std::size_t size() const { return modules_.size(); }
  /// A negative index counts from the end. Throws if it is out of range.
  [[nodiscard]] const std::shared_ptr<Module>& operator[](std::int64_t index) const;
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  std::vector<std::shared_ptr<Module>> modules_;
};

}  // namespace plait::nn
