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
  struct Scored {
    Tensor loss;
    /// Each score and then what it is a mean over, as one vector, so that a GPU is read once for
    /// each batch.
    Tensor packed;
  };
  /// `penalty`, if it is defined, is reported with the loss.
  [[nodiscard]] Scored score(const Tensor& outputs, const Tensor& targets,
                             const Tensor& penalty) const;

 private:
  std::vector<std::string> names_;
  std::vector<Criterion> criteria_;
};

/// Weighted sums of scores, since batches differ in size and in the labels that they ignore.
struct Totals {
  Scores sums{};
  /// What each is a sum over.
  Scores counts{};
  std::int64_t examples = 0;

  /// Of one batch, from its packed scores. It is left out if it has no `examples`.
  static Totals of(const std::vector<std::string>& names, const Tensor& packed,
                   std::int64_t examples);
  Totals& operator+=(const Totals& more);
  [[nodiscard]] Scores means() const;
};

/// Shows `visit` the outputs and the targets of each batch in order, with the model in evaluation
/// mode. The outputs' tape holds just the model's head.
void for_each_prediction(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options,
                         const std::function<void(const Tensor&, const Tensor&)>& visit);
/// What evaluate() takes the means of.
Totals total_scores(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options);

}  // namespace plait
