#include "plait/nn/pooling.hpp"

#include "ops/window.hpp"

namespace plait::nn {
namespace {

using Pool = std::function<Tensor(const Tensor&)>;

/// The form of `pool` for inputs with that many spatial axes.
Pool over(int axes, const char* name, Pool pool) {
  return [axes, name, pool = std::move(pool)](const Tensor& x) {
    return with_spatial_axes(axes, name, x, pool);
  };
}

Pool windowed(Tensor (*op)(const Tensor&, const Ints&, const PoolOptions&), const Ints& kernel_size,
              const PoolOptions& options) {
  return [=](const Tensor& x) { return op(x, kernel_size, options); };
}

Pool adaptive(Tensor (*op)(const Tensor&, const Ints&), const Ints& output_size) {
  return [=](const Tensor& x) { return op(x, output_size); };
}

}  // namespace

MaxPooling::MaxPooling(int axes, const char* name, Pool values, Pool indices)
    : Lambda(over(axes, name, std::move(values))), indices_(over(axes, name, std::move(indices))) {}

template <int Axes>
MaxPoolNd<Axes>::MaxPoolNd(const Ints& kernel_size, const PoolOptions& options)
    : MaxPooling(Axes, "max_pool", windowed(max_pool, kernel_size, options),
                 windowed(max_pool_indices, kernel_size, options)) {}

template <int Axes>
AdaptiveMaxPoolNd<Axes>::AdaptiveMaxPoolNd(const Ints& output_size)
    : MaxPooling(Axes, "adaptive_max_pool", adaptive(adaptive_max_pool, output_size),
                 adaptive(adaptive_max_pool_indices, output_size)) {}

template <int Axes>
AvgPoolNd<Axes>::AvgPoolNd(const Ints& kernel_size, const PoolOptions& options)
    : Lambda(over(Axes, "avg_pool", windowed(avg_pool, kernel_size, options))) {}

template <int Axes>
AdaptiveAvgPoolNd<Axes>::AdaptiveAvgPoolNd(const Ints& output_size)
    : Lambda(over(Axes, "adaptive_avg_pool", adaptive(adaptive_avg_pool, output_size))) {}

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

Upsample::Upsample(const InterpolateOptions& options)
    : Lambda([options](const Tensor& x) { return interpolate(x, options); }) {}

}  // namespace plait::nn
