// What training and evaluation share: from a batch to its scores, and from those to their means.
#pragma once

#include "plait/fit.hpp"

namespace plait {

/// From a whole batch to the model's outputs. An empty `forward` calls the model, which must
/// outlive the result.
Forward predictor(const nn::Module& model, Forward forward);

/// A loss and metrics, with the defaults filled in.
class Objective {
 public:
  Objective(Criterion loss, Metrics metrics);

  /// "loss", and then the metrics.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// A scalar for each of names().
  [[nodiscard]] Tensors score(const Tensor& outputs, const Tensor& targets) const;

 private:
  std::vector<std::string> names_;
  std::vector<Criterion> criteria_;
};

/// Scores as one vector, so that a GPU is read once for each batch.
Tensor pack_scores(Tensors scores);

/// Sums of scores over examples, since the last batch may be smaller than the others.
struct Totals {
  Scores sums;
  std::int64_t examples = 0;

  /// Of one batch, from its pack_scores().
  static Totals of(const std::vector<std::string>& names, const Tensor& packed, std::int64_t count);
  Totals& operator+=(const Totals& more);
  [[nodiscard]] Scores means() const;
};

/// Shows `visit` the outputs and the targets of each batch in order, with no gradients and with the
/// model in evaluation mode.
void for_each_prediction(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options,
                         const std::function<void(const Tensor&, const Tensor&)>& visit);
/// What evaluate() takes the means of.
Totals total_scores(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options);

}  // namespace plait
