// What training and evaluation share: computing a batch's scores, and averaging them over batches.
#pragma once

#include "plait/fit.hpp"

namespace plait {

/// Maps a whole batch to the model's outputs. An empty `forward` calls the model, which must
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
    /// Each score followed by the count that it is a mean over, packed in one vector so that a GPU
    /// is read once for each batch.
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
  /// The count that each sum runs over.
  Scores counts{};
  std::int64_t examples = 0;

  /// The totals of one batch, from its packed scores. A batch with no `examples` contributes
  /// nothing.
  static Totals of(const std::vector<std::string>& names, const Tensor& packed,
                   std::int64_t examples);
  Totals& operator+=(const Totals& more);
  [[nodiscard]] Scores means() const;
};

/// Calls `visit` with the outputs and the targets of each batch in order, with the model in
/// evaluation mode. The outputs' tape holds only the model's head.
void for_each_prediction(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options,
                         const std::function<void(const Tensor&, const Tensor&)>& visit);
/// The totals whose means evaluate() returns.
Totals total_scores(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options);

}  // namespace plait
