#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

constexpr std::int64_t usual_ignore_index = -100;

Reduction reduction_of(const Node& n) {
  constexpr std::array by_code{Reduction::none, Reduction::mean, Reduction::sum};
  const std::int64_t code = n.integer("reduction", 1);
  if (code < 0 || code >= std::ssize(by_code)) fail("there is no reduction {}", code);
  return by_code.at(code);
}

Tensor cross_entropy_loss(const Node& n) {
  return cross_entropy(n.cast(0), n[1],
                       {n.optional("weight"), n.integer("ignore_index", usual_ignore_index),
                        reduction_of(n), n.real("label_smoothing", 0)});
}

/// Returns the loss, and the total weight of the targets, which is a mean's divisor.
Tensors likelihood_loss(const Node& n) {
  const std::int64_t ignored = n.integer("ignore_index", usual_ignore_index);
  const Tensor loss = nll_loss(n.cast(0), n[1], {n.optional("weight"), ignored, reduction_of(n)});
  if (!n.wants(1)) return {loss};
  const Tensor counts = n[1] != ignored;
  if (!n.has("weight")) return {loss, sum(counts)};
  return {loss, sum(where(counts, take(n["weight"], where(counts, n[1], 0)), 0))};
}

Tensor divergence(const Node& n) {
  const Tensor target = n.cast(1);
  Tensor terms = n.flag("log_target") ? exp(target) * (target - n[0])
                                      : target * (log(where(target == 0, 1, target)) - n[0]);
  if (reduction_of(n) == Reduction::none) return terms;
  return reduction_of(n) == Reduction::sum ? sum(terms) : mean(terms);
}

}  // namespace

Rules loss_rules() {
  return {
      {"mse_loss", [](N n) { return mse_loss(n[0], n[1], {reduction_of(n)}); }},
      {"l1_loss", [](N n) { return l1_loss(n[0], n[1], {reduction_of(n)}); }},
      {"smooth_l1_loss",
       [](N n) { return smooth_l1_loss(n[0], n[1], {reduction_of(n), n.real("beta", 1)}); }},
      {"huber_loss",
       [](N n) { return huber_loss(n[0], n[1], {reduction_of(n), n.real("delta", 1)}); }},
      {"cross_entropy_loss", cross_entropy_loss},
      {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward", likelihood_loss},
      {"binary_cross_entropy",
       [](N n) {
         return binary_cross_entropy(n[0], n[1], {n.optional("weight"), reduction_of(n)});
       }},
      {"binary_cross_entropy_with_logits",
       [](N n) {
         return binary_cross_entropy_with_logits(
             n[0], n[1], {n.optional("weight"), reduction_of(n), n.optional("pos_weight")});
       }},
      {"kl_div", divergence},
  };
}

}  // namespace plait::torch
