// Making and filling tensors.
#include <numbers>

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

template <int value>
Tensor filled_with(const Node& n) {
  return full(shape_asked(n), value, {.dtype = n.dtype()});
}

Tensor evenly_spaced(const Node& n) {
  const Tensor start = astype(n["start"], DType::float64);
  const Tensor steps = n["steps"];
  return start + arange(steps) * (n["end"] - start) / maximum(steps - 1, 1);
}

/// The sum of terms[k] · cos(2πk · position / period).
Tensor cosine_window(const Node& n, std::initializer_list<double> terms) {
  const Tensor length = n["window_length"];
  const Tensor period = maximum(length - (n.flag("periodic", true) ? 0 : 1), 1);
  const Tensor angle = astype(arange(length), DType::float64) * (2 * std::numbers::pi) / period;
  Tensor window = scalar_tensor(0, DType::float64);
  int k = 0;
  for (const double term : terms) window = window + term * cos(angle * k++);
  return where(length == 1, 1, window);
}

Tensor indicators(const Node& n) {
  const Tensor classes = n.tensor_or("num_classes", -1);
  if (!classes.node().has_data()) return expand_dims(n[0], -1) == arange(classes);
  const auto count = classes.item<std::int64_t>();
  return count >= 0 ? one_hot(n[0], count) : expand_dims(n[0], -1) == arange(max(n[0]) + 1);
}

}  // namespace

Rules creation_rules() {
  return {
      {"zeros zeros_like new_zeros zero", filled_with<0>},
      {"empty empty_like new_empty empty_strided new_empty_strided empty_permuted", filled_with<0>},
      {"ones ones_like new_ones", filled_with<1>},
      {"full full_like new_full",
       [](N n) { return broadcast_to(n.cast("fill_value"), shape_asked(n)); }},
      {"fill copy", [](N n) { return broadcast_like(n.cast(1), n[0]); }},
      {"scalar_tensor", [](N n) { return n[0]; }},
      {"arange",
       [](N n) {
         return arange(n.tensor_or("start", 0), n["end"], n.tensor_or("step", 1),
                       {.dtype = n.dtype()});
       }},
      {"linspace", evenly_spaced},
      {"logspace", [](N n) { return pow(n.real("base", 10), evenly_spaced(n)); }},
      {"eye",
       [](N n) { return expand_dims(arange(n["n"]), 1) == arange(n.has("m") ? n["m"] : n["n"]); }},
      {"one_hot", indicators},
      {"hann_window", [](N n) { return cosine_window(n, {0.5, -0.5}); }},
      {"hamming_window",
       [](N n) { return cosine_window(n, {n.real("alpha", 0.54), -n.real("beta", 0.46)}); }},
      {"blackman_window", [](N n) { return cosine_window(n, {0.42, -0.5, 0.08}); }},
  };
}

}  // namespace plait::torch
