#include "plait/nn/losses.hpp"

namespace plait::nn {

MSELoss::MSELoss(const LossOptions& options) : LossWith(mse_loss, options) {}
L1Loss::L1Loss(const LossOptions& options) : LossWith(l1_loss, options) {}
SmoothL1Loss::SmoothL1Loss(const SmoothL1LossOptions& options)
    : LossWith(smooth_l1_loss, options) {}
HuberLoss::HuberLoss(const HuberLossOptions& options) : LossWith(huber_loss, options) {}
NLLLoss::NLLLoss(const NLLLossOptions& options) : LossWith(nll_loss, options) {}
CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyOptions& options)
    : LossWith(cross_entropy, options) {}
BCELoss::BCELoss(const BCELossOptions& options) : LossWith(binary_cross_entropy, options) {}
BCEWithLogitsLoss::BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options)
    : LossWith(binary_cross_entropy_with_logits, options) {}

}  // namespace plait::nn
