#include "plait/nn/pooling.hpp"

#include <utility>

#include "ops/convolution/window.hpp"

namespace plait::nn {
namespace {

/// The stride defaults to the initial kernel size, and does not follow later changes to it.
PoolNdOptions with_kernel(PoolOptions options, const Ints& kernel_size) {
  if (options.stride.values().empty()) options.stride = kernel_size;
  return {std::move(options), kernel_size};
}

Tensor windowed(int axes, const char* name, decltype(&max_pool) op, const Tensor& x,
                const PoolNdOptions& options) {
  return with_spatial_axes(
      axes, name, x, [&](const Tensor& batch) { return op(batch, options.kernel_size, options); });
}

Tensor adaptive(int axes, const char* name, decltype(&adaptive_max_pool) op, const Tensor& x,
                const AdaptivePoolNdOptions& options) {
  return with_spatial_axes(axes, name, x,
                           [&](const Tensor& batch) { return op(batch, options.output_size); });
}

}  // namespace

template <int Axes>
MaxPoolNd<Axes>::MaxPoolNd(const Ints& kernel_size, const PoolOptions& options)
    : Configurable(with_kernel(options, kernel_size)) {}

template <int Axes>
Tensor MaxPoolNd<Axes>::forward(const Tensor& x) const {
  return windowed(Axes, "max_pool", max_pool, x, get_options());
}

template <int Axes>
Tensor MaxPoolNd<Axes>::indices(const Tensor& x) const {
  return windowed(Axes, "max_pool", max_pool_indices, x, get_options());
}

template <int Axes>
AdaptiveMaxPoolNd<Axes>::AdaptiveMaxPoolNd(const Ints& output_size)
    : Configurable(AdaptivePoolNdOptions{output_size}) {}

template <int Axes>
Tensor AdaptiveMaxPoolNd<Axes>::forward(const Tensor& x) const {
  return adaptive(Axes, "adaptive_max_pool", adaptive_max_pool, x, get_options());
}

template <int Axes>
Tensor AdaptiveMaxPoolNd<Axes>::indices(const Tensor& x) const {
  return adaptive(Axes, "adaptive_max_pool", adaptive_max_pool_indices, x, get_options());
}

template <int Axes>
AvgPoolNd<Axes>::AvgPoolNd(const Ints& kernel_size, const PoolOptions& options)
    : Functional(with_kernel(options, kernel_size), [](const Tensor& x, const PoolNdOptions& now) {
        return windowed(Axes, "avg_pool", avg_pool, x, now);
      }) {}

template <int Axes>
AdaptiveAvgPoolNd<Axes>::AdaptiveAvgPoolNd(const Ints& output_size)
    : Functional({output_size}, [](const Tensor& x, const AdaptivePoolNdOptions& now) {
        return adaptive(Axes, "adaptive_avg_pool", adaptive_avg_pool, x, now);
      }) {}

template struct MaxPoolNd<1>;
template struct MaxPoolNd<2>;
template struct MaxPoolNd<3>;
template struct AdaptiveMaxPoolNd<1>;
template struct AdaptiveMaxPoolNd<2>;
template struct AdaptiveMaxPoolNd<3>;
template struct AvgPoolNd<1>;
template struct AvgPoolNd<2>;
template struct AvgPoolNd<3>;
template struct AdaptiveAvgPoolNd<1>;
template struct AdaptiveAvgPoolNd<2>;
template struct AdaptiveAvgPoolNd<3>;

Upsample::Upsample(const InterpolateOptions& options) : Functional(options, interpolate) {}

}  // namespace plait::nn
