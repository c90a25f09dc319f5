#include "plait/nn/losses.hpp"

namespace plait::nn {

template <class Options>
void Loss::define(Tensor (*loss)(const Tensor&, const Tensor&, const Options&), Options options) {
  const auto keep = [this](const std::string& name, Tensor& weight) {
    if (weight.defined()) weight = register_buffer(name, weight);
  };
  if constexpr (requires { options.weight; }) keep("weight", options.weight);
  if constexpr (requires { options.pos_weight; }) keep("pos_weight", options.pos_weight);
  function_ = [loss, options](const Tensor& input, const Tensor& target) {
    return loss(input, target, options);
  };
}

MSELoss::MSELoss(const LossOptions& options) { define(mse_loss, options); }
L1Loss::L1Loss(const LossOptions& options) { define(l1_loss, options); }
SmoothL1Loss::SmoothL1Loss(const SmoothL1LossOptions& options) { define(smooth_l1_loss, options); }
HuberLoss::HuberLoss(const HuberLossOptions& options) { define(huber_loss, options); }
NLLLoss::NLLLoss(const NLLLossOptions& options) { define(nll_loss, options); }
CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyOptions& options) {
  define(cross_entropy, options);
}
BCELoss::BCELoss(const BCELossOptions& options) { define(binary_cross_entropy, options); }
BCEWithLogitsLoss::BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options) {
  define(binary_cross_entropy_with_logits, options);
}

}  // namespace plait::nn
