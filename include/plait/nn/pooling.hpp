// Layers that change the size of images.
#pragma once

#include "plait/functional.hpp"
#include "plait/nn/options.hpp"
#include "plait/sampling.hpp"

namespace plait::nn {

struct PoolNdOptions : PoolOptions {
  Ints kernel_size{};
};

struct AdaptivePoolNdOptions {
  Ints output_size{};
};

/// The base of the max-pooling layers, which can also return the indices of their maxima.
class MaxPooling : public Module {
 public:
  /// As max_pool_indices().
  [[nodiscard]] virtual Tensor indices(const Tensor& x) const = 0;
};

template <int Axes>
struct MaxPoolNd : Configurable<PoolNdOptions, MaxPooling> {
  explicit MaxPoolNd(const Ints& kernel_size, const PoolOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Tensor indices(const Tensor& x) const override;
};
using MaxPool1d = MaxPoolNd<1>;
using MaxPool2d = MaxPoolNd<2>;
using MaxPool3d = MaxPoolNd<3>;

template <int Axes>
struct AdaptiveMaxPoolNd : Configurable<AdaptivePoolNdOptions, MaxPooling> {
  explicit AdaptiveMaxPoolNd(const Ints& output_size);
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Tensor indices(const Tensor& x) const override;
};
using AdaptiveMaxPool1d = AdaptiveMaxPoolNd<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPoolNd<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPoolNd<3>;

template <int Axes>
struct AvgPoolNd : Functional<PoolNdOptions> {
  explicit AvgPoolNd(const Ints& kernel_size, const PoolOptions& options = {});
};
using AvgPool1d = AvgPoolNd<1>;
using AvgPool2d = AvgPoolNd<2>;
using AvgPool3d = AvgPoolNd<3>;

template <int Axes>
struct AdaptiveAvgPoolNd : Functional<AdaptivePoolNdOptions> {
  explicit AdaptiveAvgPoolNd(const Ints& output_size);
};
using AdaptiveAvgPool1d = AdaptiveAvgPoolNd<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPoolNd<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPoolNd<3>;

/// interpolate() as a layer.
struct Upsample : Functional<InterpolateOptions> {
  explicit Upsample(const InterpolateOptions& options);
};

}  // namespace plait::nn
