// Dropout, and random numbers, which come from plait's own stream.
#include "plait/random.hpp"

#include <cmath>

#include "formats/torch/rules/families.hpp"
#include "ops/control/deferred.hpp"
#include "ops/records.hpp"

namespace plait::torch {
namespace {

/// Selects `first` in evaluation and `second` in training.
Tensor by_mode(const Node& n, const Tensor& first, const Tensor& second) {
  return in_training(n.op, {first, second}, [](const Tensors& both) { return Tensors{both[1]}; });
}

/// Whether a dropout is the identity in both modes.
bool is_idle(const Node& n) {
  return n.real("p") == 0 || !(n.follows_mode() || n.flag("train", true));
}

Tensor dropped(const Node& n, const Tensor& x) {
  if (is_idle(n)) return x;
  return n.follows_mode() ? dropout_layer(x, n.real("p"), false) : dropout(x, n.real("p"));
}

/// The scaled mask that dropout multiplies by. With `by_channel`, a channel's elements are kept or
/// dropped together.
Tensor dropout_factors(const Node& n, bool by_channel) {
  const Integers axes = by_channel ? axes_between(2, n[0].ndim()) : Integers();
  const Tensor slices =
      axes.empty() ? n[0]
                   : slice(n[0], Shape(axes.size(), 0), Shape(axes.size(), 1), {.axes = axes});
  return dropped(n, broadcast_like(scalar_tensor(1, n.dtype()), slices));
}

Tensor dropped_channels(const Node& n) {
  if (is_idle(n)) return n[0];
  if (n[0].ndim() <= 2) return dropped(n, n[0]);
  return n[0] * dropout_factors(n, true);
}

/// SELU's dropout, which keeps the mean and the variance.
template <bool by_channel>
Tensor dropped_to_saturation(const Node& n) {
  if (is_idle(n)) return n[0];
  constexpr double saturation = -1.7580993408473766;
  const double p = n.real("p");
  // The factor is 1 in evaluation, and never 1 in training.
  const Tensor factor = dropout_factors(n, by_channel);
  const double gain = p < 1 ? 1 / std::sqrt((1 - p) * (1 + (p * saturation * saturation))) : 0;
  return where(factor == 1, n[0], (where(factor == 0, saturation, n[0]) - p * saturation) * gain);
}

/// Dropout returns an alias of its input whenever it drops nothing, as in evaluation.
constexpr View same_if_idle{
    .write_back =
        [](const Node& n, const Tensors& results) {
          return is_idle(n) ? results.front() : by_mode(n, results.front(), n[0]);
        },
    .shares = [](const Node& n) { return n.follows_mode() || is_idle(n); },
    .refresh =
        [](const Node& n, const Tensors& results) {
          return Tensors{is_idle(n) ? n[0] : by_mode(n, n[0], results.front())};
        },
};

Tensor randomized_relu(const Node& n) {
  const double lower = n.real("lower", 1.0 / 8);
  const double upper = n.real("upper", 1.0 / 3);
  const auto at_random = [lower, upper](const Tensor& x) {
    const Tensor slopes = uniform(shape_of(x), lower, upper, {x.dtype(), x.device()});
    return where(x > 0, x, x * slopes);
  };
  if (!n.follows_mode() && n.flag("training")) return at_random(n[0]);
  Tensor y = leaky_relu(n[0], (lower + upper) / 2);
  if (!n.follows_mode()) return y;
  return in_training(n.op, {y, n[0]},
                     [at_random](const Tensors& both) { return Tensors{at_random(both[1])}; });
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
  return {
      {"dropout", [](N n) { return dropped(n, n[0]); }, same_if_idle},
      {"native_dropout", [](N n) { return dropped(n, n[0]); }},
      {"feature_dropout", dropped_channels, same_if_idle},
      {"alpha_dropout", dropped_to_saturation<false>, same_if_idle},
      {"feature_alpha_dropout", dropped_to_saturation<true>, same_if_idle},
      {"rrelu rrelu_with_noise", randomized_relu},
      {"rrelu_with_noise_functional", [](N n) { return Tensors{randomized_relu(n), n["noise"]}; }},
      // modes.cpp puts it after a layer that is written out with random numbers.
      {"plait.by_mode", [](N n) { return by_mode(n, n[0], n[1]); }},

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
