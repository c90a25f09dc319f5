// The layers that apply dropout or noise in training.
#include <cmath>

#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"
#include "plait/random.hpp"

namespace plait::keras {
namespace {

/// The axes along which `noise_shape` has the size 1. It is aligned with the last axes.
Integers shared_axes(S s) {
  if (!s["noise_shape"].given()) return {};
  Shape sizes = s["noise_shape"].shape();
  const int rank = at_least(static_cast<int>(sizes.size()), s.input()).ndim();
  sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  Integers axes = axes_between(0, rank);
  std::erase_if(axes, [&](std::int64_t axis) { return sizes[axis] != 1; });
  return axes;
}

Shape noise_shape(const Tensor& x, const Integers& shared_axes) {
  Shape shape = x.shape();
  for (const std::int64_t axis : shared_axes) shape[axis] = 1;
  return shape;
}

/// `disturb(x)` or x, by the mode of the call.
Tensor disturbed(S s, const Tensor& x, const std::function<Tensor(const Tensor&)>& disturb) {
  return by_mode(s, {x}, [disturb](const Tensors& inputs) { return Tensors{disturb(inputs[0])}; });
}

Tensor gaussian_like(const Tensor& x, double mean, double deviation) {
  return normal(x.shape(), mean, deviation, {.dtype = x.dtype()});
}

Tensor gaussian_noise(S s) {
  return disturbed(s, s.real_input(), [deviation = s["stddev"].real()](const Tensor& x) {
    return x + gaussian_like(x, 0, deviation);
  });
}

Tensor gaussian_dropout(S s) {
  return disturbed(s, s.real_input(), [rate = s["rate"].real()](const Tensor& x) {
    return x * gaussian_like(x, 1, std::sqrt(rate / (1 - rate)));
  });
}

/// Drops to SELU's lowest value, and restores the mean and the variance.
Tensor alpha_dropout(S s) {
  return disturbed(
      s, s.real_input(), [rate = s["rate"].real(), shared = shared_axes(s)](const Tensor& x) {
        constexpr double lowest = -1.7580993408473766;
        const double gain = 1 / std::sqrt((1 - rate) * (1 + (rate * lowest * lowest)));
        return (where(rand(noise_shape(x, shared)) >= rate, x, lowest) - rate * lowest) * gain;
      });
}

}  // namespace

Tensor dropout_along(const Tensor& x, double rate, const Integers& shared_axes) {
  return x * dropout(ones(noise_shape(x, shared_axes), {.dtype = x.dtype()}), rate);
}

Tensor dropped(const Site& s, const Tensor& x, double rate, const Integers& shared_axes) {
  const std::optional<bool> training = s.training();
  if (rate == 0 || training == false) return x;
  if (!training) {
    return shared_axes.empty()
               ? dropout_layer(x, rate, false)
               : with_shape(dropout_slices_layer(x, shared_axes, rate, false), x.shape());
  }
  return disturbed(
      s, x, [rate, shared_axes](const Tensor& y) { return dropout_along(y, rate, shared_axes); });
}

Rules noise_rules() {
  return {
      {"Dropout", "rate noise_shape",
       [](S s) { return dropped(s, s.real_input(), s["rate"].real(), shared_axes(s)); },
       keeps_mask},
      {"SpatialDropout1D SpatialDropout2D SpatialDropout3D", "rate noise_shape data_format",
       [](S s) { return dropped(s, s.real_input(), s["rate"].real(), spatial_axes(s)); },
       keeps_mask},
      {"GaussianNoise", "stddev", gaussian_noise, keeps_mask},
      {"GaussianDropout", "rate", gaussian_dropout, keeps_mask},
      {"AlphaDropout", "rate noise_shape", alpha_dropout, keeps_mask},
  };
}

}  // namespace plait::keras
