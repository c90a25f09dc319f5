// Dropout, which follows the Model's mode whatever the file says, and random numbers, which come
// from plait's own stream.
#include "plait/random.hpp"

#include <cmath>

#include "formats/torch/rules/families.hpp"
#include "ops/layers.hpp"
#include "ops/records.hpp"

namespace plait::torch {
namespace {

/// SELU's dropout, which keeps the mean and the variance. The elements along `shared_axes` have one
/// fate.
Tensor dropped_to_saturation(const Node& n, const Integers& shared_axes) {
  constexpr double saturation = -1.7580993408473766;
  const double p = n.real("p");
  const Tensor ones = broadcast_like(scalar_tensor(1, n.dtype()), n[0]);
  // It is 1 in evaluation, and never in training.
  const Tensor factor = shared_axes.empty() ? dropout_layer(ones, p, false)
                                            : dropout_slices_layer(ones, shared_axes, p, false);
  const double gain = p < 1 ? 1 / std::sqrt((1 - p) * (1 + (p * saturation * saturation))) : 0;
  return where(factor == 1, n[0], (where(factor == 0, saturation, n[0]) - p * saturation) * gain);
}

Integers spatial_axes_of(const Node& n) { return axes_between(2, n[0].ndim()); }

Tensor dropped_channels(const Node& n) {
  if (n[0].ndim() <= 2) return dropout_layer(n[0], n.real("p"), false);
  return dropout_slices_layer(n[0], spatial_axes_of(n), n.real("p"), false);
}

Tensor gaussian(const Node& n) {
  const Tensor mean = astype(n.tensor_or("mean", 0), n.dtype());
  const Tensor deviation = astype(n.tensor_or("std", 1), n.dtype());
  const Ints shape =
      n.has("size") || n.has("self") ? shape_asked(n) : Ints(shape_of(mean + deviation));
  return mean + deviation * randn(shape, {.dtype = n.dtype()});
}

Tensor coin_flips(const Node& n) {
  // Only bernoulli(x) takes its probabilities from x.
  return rand(shape_asked(n)) < (n.overload == "default" ? n[0] : n.tensor_or("p", 0.5));
}

}  // namespace

Rules random_rules() {
  using N = const Node&;
  return {
      {"dropout native_dropout", [](N n) { return dropout_layer(n[0], n.real("p"), false); }},
      {"feature_dropout", dropped_channels},
      {"alpha_dropout", [](N n) { return dropped_to_saturation(n, {}); }},
      {"feature_alpha_dropout", [](N n) { return dropped_to_saturation(n, spatial_axes_of(n)); }},

      {"rand rand_like", [](N n) { return rand(shape_asked(n), {.dtype = n.dtype()}); }},
      {"randn randn_like", [](N n) { return randn(shape_asked(n), {.dtype = n.dtype()}); }},
      {"randint randint_like",
       [](N n) { return randint(n.integer("low", 0), n.integer("high"), shape_asked(n)); }},
      {"randperm", [](N n) { return randperm(n.integer("n")); }},
      {"uniform",
       [](N n) {
         return uniform(shape_asked(n), n.real("from", 0), n.real("to", 1), {.dtype = n.dtype()});
       }},
      {"normal normal_functional", gaussian},
      {"exponential", [](N n) { return -log1p(-rand(shape_asked(n))) / n.real("lambd", 1); }},
      {"bernoulli", coin_flips},
  };
}

}  // namespace plait::torch
