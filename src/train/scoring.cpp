#include "train/scoring.hpp"

#include "core/fail.hpp"
#include "plait/autograd.hpp"
#include "plait/compile.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"
#include "plait/model.hpp"

namespace plait {
namespace {

Tensor call_module(const nn::Module& module, const Tensors& inputs) {
  if (const auto* model = dynamic_cast<const Model*>(&module)) return model->call(inputs).front();
  if (inputs.size() != 1)
    fail("a batch has {} inputs, and a module takes one; give `forward`", inputs.size());
  return module(inputs[0]);
}

/// NumPy makes float64 unasked, and it would take the whole model off its fast kernels.
Tensor fitted_to(const Tensor& like, const Tensor& x) {
  const bool narrows = x.dtype() == DType::float64 && like.dtype() != DType::float64;
  return (narrows ? x.astype(DType::float32) : x).to(like.device());
}

/// Puts a model in evaluation mode for as long as it lives. Each layer then gets its own mode back,
/// since a model that is training may have frozen its batch norms.
class Evaluating {
 public:
  explicit Evaluating(nn::Module& model) : model_(model), was_training_(model.training()) {
    note_children(model);
    model.eval();
  }
  ~Evaluating() {
    model_.train(was_training_);
    for (const auto& [layer, mode] : layers_) layer->train(mode);
  }
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;

 private:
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
    criteria_[0] = [](const Tensor& logits, const Tensor& y) { return cross_entropy(logits, y); };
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

Tensors Objective::score(const Tensor& outputs, const Tensor& targets) const {
  const Tensor expected = fitted_to(outputs, targets);
  Tensors scores;
  for (const Criterion& criterion : criteria_) {
    const Tensor value = criterion(outputs, expected);
    if (value.size() != 1) {
      fail("\"{}\" must be one number, its mean over the batch, but is {}", names_[scores.size()],
           to_string(value.shape()));
    }
    scores.push_back(reshape(value, Shape{}));
  }
  return scores;
}

Tensor pack_scores(Tensors scores) {
  const Device device = scores[0].device();
  for (Tensor& score : scores) score = score.detach().to(device).astype(DType::float64);
  return stack(scores);
}

Totals Totals::of(const std::vector<std::string>& names, const Tensor& packed, std::int64_t count) {
  const std::vector<double> values = packed.to_vector<double>();
  Totals totals{{}, count};
  for (std::size_t i = 0; i < names.size(); ++i)
    totals.sums[names[i]] = values[i] * static_cast<double>(count);
  return totals;
}

Totals& Totals::operator+=(const Totals& more) {
  for (const auto& [name, sum] : more.sums) sums[name] += sum;
  examples += more.examples;
  return *this;
}

Scores Totals::means() const {
  Scores scores = sums;
  for (auto& [name, score] : scores) score /= static_cast<double>(examples);
  return scores;
}

void for_each_prediction(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options,
                         const std::function<void(const Tensor&, const Tensor&)>& visit) {
  if (dataset.size() == 0) fail("a model cannot be scored on a dataset with no examples");
  const Evaluating evaluating(model);
  const NoGrad no_grad;
  Function predict = [call = predictor(model, options.forward)](const Tensors& batch) -> Tensors {
    return {call(batch)};
  };
  // A Model has Plans of its own, in the dtype that it was loaded with. Anything else is compiled
  // for each pass, which folds the weights as they are now.
  if (dynamic_cast<const Model*>(&model) == nullptr) predict = compile(predict);

  std::int64_t done = 0;
  for (const Tensors& batch : DataLoader(
           dataset, {.batch_size = options.batch_size, .shuffle = false, .augment = false})) {
    visit(predict(batch)[0], batch.back());
    done += batch[0].shape(0);
    if (options.on_batch) options.on_batch(done);
  }
}

Totals total_scores(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options) {
  const Objective objective(options.loss, options.metrics);
  Totals totals;
  for_each_prediction(model, dataset, options, [&](const Tensor& outputs, const Tensor& targets) {
    const Tensor scores = pack_scores(objective.score(outputs, targets));
    totals += Totals::of(objective.names(), scores, targets.shape(0));
  });
  return totals;
}

Scores evaluate(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options) {
  return total_scores(model, dataset, options).means();
}

}  // namespace plait
