#include "train/scoring.hpp"

#include <algorithm>

#include "core/graph/dag.hpp"
#include "core/support/fail.hpp"
#include "core/tensor/variable.hpp"
#include "model/definition.hpp"
#include "plait/autograd.hpp"
#include "plait/compile.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/model.hpp"
#include "train/head.hpp"
#include "train/loss_terms.hpp"
#include "train/metrics.hpp"
#include "train/optim/regularization.hpp"

namespace plait {
namespace {

Tensor call_module(const nn::Module& module, const Tensors& inputs) {
  if (const auto* model = dynamic_cast<const Model*>(&module)) return model->call(inputs).front();
  if (inputs.size() != 1)
    fail("a batch has {} inputs, and a module takes one; give `forward`", inputs.size());
  return module(inputs[0]);
}

/// Moves x to the device of `like`, and casts float64 to float32 unless `like` is float64. NumPy
/// defaults to float64, which would take the whole model off its fast kernels.
Tensor fitted_to(const Tensor& like, const Tensor& x) {
  const bool narrows = x.dtype() == DType::float64 && like.dtype() != DType::float64;
  return (narrows ? x.astype(DType::float32) : x).to(like.device());
}

/// Keeps a model in evaluation mode for its own lifetime. Each layer then gets its own mode back,
/// since a model in training may have frozen its batch norms.
class EvaluationScope {
 public:
  explicit EvaluationScope(nn::Module& model) : model_(model), was_training_(model.training()) {
    note_children(model);
    model.eval();
  }
  ~EvaluationScope() {
    restore(model_, was_training_);
    for (const auto& [layer, mode] : layers_) restore(*layer, mode);
  }
  EvaluationScope(const EvaluationScope&) = delete;
  EvaluationScope& operator=(const EvaluationScope&) = delete;

 private:
  static void restore(nn::Module& layer, bool mode) {
    try {
      layer.train(mode);
    } catch (const Error&) {
      // A nested Model refuses to train, so it was not training. The other layers are restored one
      // by one.
      return;
    }
  }

  void note_children(const nn::Module& parent) {
    for (const auto& [name, child] : parent.named_children()) {
      layers_.emplace_back(child, child->training());
      note_children(*child);
    }
  }

  nn::Module& model_;
  bool was_training_;
  /// A parent comes before its children, whose modes its train() sets too.
  std::vector<std::pair<std::shared_ptr<nn::Module>, bool>> layers_;
};

/// Wraps `predict` for batches like `example`, so that only the model's head is on the tape.
Forward for_inference(const nn::Module& module, const Forward& predict, const Tensors& example) {
  const auto* model = dynamic_cast<const Model*>(&module);
  const Tensor graph = [&] {
    // Only this mode can record a Model whose shapes depend on its data.
    const Trace trace(model != nullptr ? Trace::Mode::deferred : Trace::Mode::modules);
    Tensors batch;
    for (const Tensor& x : example) batch.push_back(make_placeholder(x.node().type, x.device()));
    return read(predict(batch));
  }();
  const Head head = head_of(graph);
  Function logits = [=](const Tensors& batch) -> Tensors {
    return {logits_of(predict(batch), head)};
  };
  // Compiling for each evaluation folds the current weights. A Model has Plans of its own, but they
  // do not return its logits.
  if (model == nullptr) {
    logits = compile(logits);
  } else if (head.is_activation() &&
             std::ranges::all_of(topological_order({graph}), has_static_shape)) {
    logits = compile(logits, {model->definition().dtype});
  }
  return [=](const Tensors& batch) { return outputs_from(logits(batch)[0], head); };
}

}  // namespace

Forward predictor(const nn::Module& model, Forward forward) {
  return [&model, forward = std::move(forward)](const Tensors& batch) {
    if (batch.size() < 2) fail("the dataset must hold inputs and then targets, but has one tensor");
    Tensors inputs(batch.begin(), batch.end() - 1);
    if (const Tensors parameters = model.parameters(); !parameters.empty()) {
      for (Tensor& x : inputs) x = fitted_to(parameters[0], x);
    }
    return forward ? forward(inputs) : call_module(model, inputs);
  };
}

Objective::Objective(Criterion loss, Metrics metrics) : names_{"loss"}, criteria_{std::move(loss)} {
  if (!criteria_[0]) {
    criteria_[0] = default_loss;
    metrics.try_emplace("accuracy", accuracy);
  }
  for (const auto& [name, metric] : metrics) {
    if (name == "loss" || name == "lr" || name == "epoch" || name.starts_with("val_"))
      fail("a metric cannot be named \"{}\", which has a meaning in the history", name);
    if (!metric) fail("the metric \"{}\" is empty", name);
    names_.push_back(name);
    criteria_.push_back(metric);
  }
}

Objective::Scored Objective::score(const Tensor& outputs, const Tensor& targets,
                                   const Tensor& penalty) const {
  // extent_of() reads the tape.
  const GradMode recording(true);
  const Tensor expected = fitted_to(outputs, targets);
  const Tensor examples = scalar_tensor(targets.shape(0), DType::float32);
  Tensor loss;
  Tensors packed;
  std::optional<std::int64_t> ignored;
  for (std::size_t i = 0; i < criteria_.size(); ++i) {
    const AccuracyScope accuracy_context(ignored);
    const Tensor value = criteria_[i](outputs, expected);
    if (value.size() != 1) {
      fail("\"{}\" must be one number, its mean over the batch, but is {}", names_[i],
           to_string(value.shape()));
    }
    const Extent extent =
        accuracy_context.count.defined() ? Extent{accuracy_context.count} : extent_of(value);
    Tensor mean = reshape(value, Shape{});
    if (i == 0) std::tie(loss, ignored) = std::pair{mean, extent.ignored};
    if (extent.is_sum) mean = mean / examples;
    if (i == 0 && penalty.defined()) mean = mean + penalty;
    for (const Tensor& x : {mean, extent.count.defined() ? extent.count : examples})
      packed.push_back(
          x.detach().to(loss.device()).astype(result_type(loss.dtype(), DType::float32)));
  }
  return {loss, stack(packed)};
}

Totals Totals::of(const std::vector<std::string>& names, const Tensor& packed,
                  std::int64_t examples) {
  const std::vector<double> values = packed.to_vector<double>();
  Totals totals{.examples = examples};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const double count = examples > 0 ? values[(2 * i) + 1] : 0;
    // A mean over nothing is NaN.
    totals.sums[names[i]] = count == 0 ? 0 : values[2 * i] * count;
    totals.counts[names[i]] = count;
  }
  return totals;
}

Totals& Totals::operator+=(const Totals& more) {
  for (const auto& [name, sum] : more.sums) sums[name] += sum;
  for (const auto& [name, count] : more.counts) counts[name] += count;
  examples += more.examples;
  return *this;
}

Scores Totals::means() const {
  Scores scores = sums;
  for (auto& [name, score] : scores) score /= counts.at(name);
  return scores;
}

void for_each_prediction(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options,
                         const std::function<void(const Tensor&, const Tensor&)>& visit) {
  if (dataset.size() == 0) fail("a model cannot be scored on a dataset with no examples");
  const EvaluationScope evaluating(model);
  const NoGrad no_grad;
  Forward predict;
  std::int64_t done = 0;
  for (const Tensors& batch : DataLoader(
           dataset, {.batch_size = options.batch_size, .shuffle = false, .augment = false})) {
    if (!predict) predict = for_inference(model, predictor(model, options.forward), batch);
    visit(predict(batch), batch.back());
    done += batch[0].shape(0);
    if (options.on_batch) options.on_batch(done);
  }
}

Totals total_scores(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options) {
  const Objective objective(options.loss, options.metrics);
  const Tensor penalty = optim::regularization_loss(model);
  Totals totals;
  for_each_prediction(model, dataset, options, [&](const Tensor& outputs, const Tensor& targets) {
    const Tensor packed = objective.score(outputs, targets, penalty).packed;
    totals += Totals::of(objective.names(), packed, targets.shape(0));
  });
  return totals;
}

Scores evaluate(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options) {
  return total_scores(model, dataset, options).means();
}

}  // namespace plait
