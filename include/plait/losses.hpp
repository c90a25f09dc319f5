// Losses, with PyTorch's definitions. A target or a weight may broadcast to its input, but the
// input never broadcasts: [n, 1] against [n] is an error.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// How the per-element losses are combined. `none` returns them all.
enum class Reduction : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};
/// Quadratic for errors below `beta`, and of slope 1 above.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};
/// Half the squared error below `delta`, and of slope `delta` above.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct NLLLossOptions {
  /// One weight for each class. The mean then divides by the sum of the labels' weights.
  Tensor weight{};
  /// Samples with this label are ignored.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};
/// The negative log-likelihood of log-probabilities [batch, classes, ...] against class indices
/// [batch, ...].
Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options = {});

/// `weight` and `ignore_index` are as in NLLLossOptions.
struct CrossEntropyOptions {
  Tensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The fraction of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};
/// The cross-entropy of logits [batch, classes, ...] against class indices [batch, ...], or against
/// probabilities with the shape of the logits.
Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const CrossEntropyOptions& options = {});

struct BCELossOptions {
  /// Multiplies the loss of each element.
  Tensor weight{};
  Reduction reduction = Reduction::mean;
};
/// `input` holds probabilities. Their logarithms are clamped to at least -100.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BCELossOptions& options = {});

struct BCEWithLogitsLossOptions {
  Tensor weight{};
  Reduction reduction = Reduction::mean;
  /// Multiplies the loss of positive targets.
  Tensor pos_weight{};
};
/// binary_cross_entropy() of sigmoid(input), computed in a numerically stable way.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options = {});

}  // namespace plait
