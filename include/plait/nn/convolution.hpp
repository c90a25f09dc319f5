#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "plait/functional.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn/options.hpp"

namespace plait::nn {

/// The base of the convolution layers. A layer constructed without `in_channels` is lazy.
class Convolution : public Module {
 public:
  [[nodiscard]] std::int64_t in_channels() const;
  [[nodiscard]] std::int64_t out_channels() const;
  [[nodiscard]] Shape kernel_size() const;

  /// [out_channels, in_channels / groups, kernel...], or for a transposed convolution [in_channels,
  /// out_channels / groups, kernel...].
  Tensor weight;
  Tensor bias;

 protected:
  /// What a subclass tells the constructor about its kind of convolution.
  struct Form {
    const char* name;
    int axes;
    std::int64_t groups;
    bool bias;
    bool transposed = false;
  };
  Convolution(const Form& form, std::optional<std::int64_t> in_channels, std::int64_t out_channels,
              const Ints& kernel_size);
  /// Creates the weights of a lazy layer, to fit x.
  void fit(const Tensor& x) const;
  /// Throws unless the weights were created for these options.
  void check_weights(std::int64_t groups, bool has_bias) const;

 private:
  void initialize(std::int64_t in_channels) const;
  [[nodiscard]] std::string name() const;

  Form form_;
};

/// The lists have the same form as in ConvOptions.
struct ConvNdOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// A mode other than `constant` needs amounts that do not depend on the input, so with `auto_pad`
  /// the stride must be 1.
  PadMode padding_mode = PadMode::constant;
  AutoPad auto_pad = AutoPad::none;
};

/// convolution() as a layer, with `Axes` spatial axes.
template <int Axes>
class ConvNd : public Configurable<ConvNdOptions, Convolution> {
 public:
  ConvNd(std::optional<std::int64_t> in_channels, std::int64_t out_channels,
         const Ints& kernel_size, const ConvNdOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  void accept(ConvNdOptions& options) final;
};
using Conv1d = ConvNd<1>;
using Conv2d = ConvNd<2>;
using Conv3d = ConvNd<3>;

/// A ConvNd that takes `in_channels` from its first input.
template <int Axes>
struct LazyConvNd : ConvNd<Axes> {
  LazyConvNd(std::int64_t out_channels, const Ints& kernel_size, const ConvNdOptions& options = {})
      : ConvNd<Axes>(std::nullopt, out_channels, kernel_size, options) {}
};
using LazyConv1d = LazyConvNd<1>;
using LazyConv2d = LazyConvNd<2>;
using LazyConv3d = LazyConvNd<3>;

struct ConvTransposeNdOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Ints dilation = 1;
};

/// conv_transpose() as a layer, with `Axes` spatial axes.
template <int Axes>
class ConvTransposeNd : public Configurable<ConvTransposeNdOptions, Convolution> {
 public:
  ConvTransposeNd(std::optional<std::int64_t> in_channels, std::int64_t out_channels,
                  const Ints& kernel_size, const ConvTransposeNdOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

 private:
  void accept(ConvTransposeNdOptions& options) final;
};
using ConvTranspose1d = ConvTransposeNd<1>;
using ConvTranspose2d = ConvTransposeNd<2>;
using ConvTranspose3d = ConvTransposeNd<3>;

/// A ConvTransposeNd that takes `in_channels` from its first input.
template <int Axes>
struct LazyConvTransposeNd : ConvTransposeNd<Axes> {
  LazyConvTransposeNd(std::int64_t out_channels, const Ints& kernel_size,
                      const ConvTransposeNdOptions& options = {})
      : ConvTransposeNd<Axes>(std::nullopt, out_channels, kernel_size, options) {}
};
using LazyConvTranspose1d = LazyConvTransposeNd<1>;
using LazyConvTranspose2d = LazyConvTransposeNd<2>;
using LazyConvTranspose3d = LazyConvTransposeNd<3>;

struct DeformConv2dOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// deform_conv2d() as a layer. The offset and the mask come from other layers.
class DeformConv2d : public Configurable<DeformConv2dOptions, Convolution> {
 public:
  DeformConv2d(std::int64_t in_channels, std::int64_t out_channels, const Ints& kernel_size,
               const DeformConv2dOptions& options = {});
  [[nodiscard]] Tensor call(const Tensor& x, const Tensor& offset, const Tensor& mask = {}) const;

 private:
  void accept(DeformConv2dOptions& options) final;
};

}  // namespace plait::nn
