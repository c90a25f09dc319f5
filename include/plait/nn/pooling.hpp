// Layers that change the size of images.
#pragma once

#include "plait/functional.hpp"
#include "plait/nn/containers.hpp"
#include "plait/sampling.hpp"

namespace plait::nn {

/// A pooling that can also tell where its maxima lie.
class MaxPooling : public Lambda {
 public:
  /// As max_pool_indices().
  [[nodiscard]] Tensor indices(const Tensor& x) const { return indices_(x); }

 protected:
  using Pool = std::function<Tensor(const Tensor&)>;
  MaxPooling(int axes, const char* name, Pool values, Pool indices);

 private:
  Pool indices_;
};

template <int Axes>
struct MaxPoolNd : MaxPooling {
  explicit MaxPoolNd(const Ints& kernel_size, const PoolOptions& options = {});
};
using MaxPool1d = MaxPoolNd<1>;
using MaxPool2d = MaxPoolNd<2>;
using MaxPool3d = MaxPoolNd<3>;

template <int Axes>
struct AdaptiveMaxPoolNd : MaxPooling {
  explicit AdaptiveMaxPoolNd(const Ints& output_size);
};
using AdaptiveMaxPool1d = AdaptiveMaxPoolNd<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPoolNd<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPoolNd<3>;

template <int Axes>
struct AvgPoolNd : Lambda {
  explicit AvgPoolNd(const Ints& kernel_size, const PoolOptions& options = {});
};
using AvgPool1d = AvgPoolNd<1>;
using AvgPool2d = AvgPoolNd<2>;
using AvgPool3d = AvgPoolNd<3>;

template <int Axes>
struct AdaptiveAvgPoolNd : Lambda {
  explicit AdaptiveAvgPoolNd(const Ints& output_size);
};
using AdaptiveAvgPool1d = AdaptiveAvgPoolNd<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPoolNd<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPoolNd<3>;

/// interpolate()
struct Upsample : Lambda {
  explicit Upsample(const InterpolateOptions& options);
};

}  // namespace plait::nn
