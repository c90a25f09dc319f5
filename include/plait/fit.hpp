// The standard training loop, and evaluation of a model on a dataset.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/data.hpp"
#include "plait/module.hpp"
#include "plait/optim.hpp"

namespace plait {

/// A loss or a metric. It returns the mean over a batch, computed with plait's ops.
using Criterion = std::function<Tensor(const Tensor& outputs, const Tensor& targets)>;
/// Metrics by name.
using Metrics = std::map<std::string, Criterion, std::less<>>;
/// Computes a model's outputs from the inputs of a batch.
using Forward = std::function<Tensor(const Tensors& inputs)>;
/// The values of "loss" and of each metric, by name.
using Scores = std::map<std::string, double, std::less<>>;

/// The fraction of correct predictions. `outputs` are scores of [batch, classes, ...], or one logit
/// for each example if there are two classes. `targets` are labels, where -100 is ignored, or
/// probabilities with the shape of `outputs`. As a metric, and whenever `outputs` has a graph or a
/// tape, it also recognises a single probability from a sigmoid, and the axis of a softmax.
Tensor accuracy(const Tensor& outputs, const Tensor& targets);

struct EvaluateOptions {
  /// The default is the cross-entropy that suits the model's last op and the targets, and it adds
  /// the metric "accuracy". The default throws if those do not belong to a classifier.
  Criterion loss{};
  Metrics metrics{};
  std::int64_t batch_size = 32;
  /// The default calls the model, and takes the first output of a Model that has several.
  Forward forward{};
  /// Called after each batch with the number of examples done. An exception ends the evaluation.
  std::function<void(std::int64_t)> on_batch{};
};
/// The mean scores over all examples, in evaluation mode and without augmentation. The loss
/// includes any regularisers that the model's file defines.
Scores evaluate(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options = {});

/// The fields are as in EvaluateOptions.
struct ConfusionMatrixOptions {
  std::int64_t batch_size = 32;
  Forward forward{};
  std::function<void(std::int64_t)> on_batch{};
};
/// An int64 matrix on the CPU, whose element [i, j] counts the examples of class i that the model
/// predicts as class j. Outputs and targets are interpreted as in accuracy().
Tensor confusion_matrix(nn::Module& model, const Dataset& dataset,
                        const ConfusionMatrixOptions& options = {});
/// A confusion matrix as a table, with each class's recall and precision.
std::string format_confusion_matrix(const Tensor& matrix,
                                    const std::vector<std::string>& classes = {});

/// The scores of each finished epoch. The columns are "loss" and the metrics as measured during
/// training, the same with the prefix "val_" for the validation data, and "lr", the learning rate
/// of the epoch's last step.
struct History {
  std::map<std::string, std::vector<double>, std::less<>> columns;

  /// The number of epochs recorded.
  [[nodiscard]] std::int64_t epochs() const;
  /// The column `name`. Throws, listing the names, if there is no such column.
  [[nodiscard]] const std::vector<double>& operator[](std::string_view name) const;
  /// Adds an epoch. A score that is missing from some epochs is NaN there.
  void append(const Scores& scores);
  /// Writes a header, and a row for each epoch, numbered from 1. Replaces the file atomically.
  void save_csv(const std::filesystem::path& path) const;
};

/// The state of a run of fit(), as callbacks see it.
struct Progress {
  nn::Module* model = nullptr;
  /// The current epoch, counted from 0.
  std::int64_t epoch = 0;
  /// The total number of epochs.
  std::int64_t epochs = 0;
  /// The number of finished steps in this epoch.
  std::int64_t step = 0;
  /// The total number of steps in this epoch.
  std::int64_t steps = 0;
  /// The means over this epoch so far. At the end of the epoch, its row of the history.
  Scores scores{};
  History history{};

  /// Storage for callbacks. It is saved in the checkpoint, and restored from it.
  TensorMap state{};
  /// Set it to end the run before the next step.
  bool stop = false;
  /// This process's rank in a distributed run. All ranks call the callbacks, and any may stop it.
  int rank = 0;
};

/// Hooks that fit() calls. Any of them may be empty. An exception from a hook ends the run.
struct Callback {
  using Hook = std::function<void(Progress&)>;
  /// Called after the model is put in training mode, also when a run resumes within an epoch.
  Hook on_epoch_begin{};
  /// Called after each training step.
  Hook on_step{};
  /// Called after each validation batch.
  Hook on_validation_step{};
  /// Called after validation, and before the checkpoint is written.
  Hook on_epoch_end{};
  /// Called at the end of the run, unless it ends with an exception.
  Hook on_end{};
};

struct EarlyStoppingOptions {
  /// The column of the history to watch.
  std::string monitor = "val_loss";
  /// The run stops after this many consecutive epochs without improvement.
  std::int64_t patience = 3;
  /// A change must be larger than this to count as an improvement.
  double min_delta = 0;
  /// Whether higher is better. The default is true for a name that ends in "accuracy".
  std::optional<bool> maximize{};
  /// Leaves the model with the weights of its best epoch, whether or not the run stops early.
  bool restore_best_weights = false;
};
/// A callback that stops the run when a score stops improving.
Callback early_stopping(const EarlyStoppingOptions& options = {});
/// A callback that calls History::save_csv() after each epoch.
Callback csv_logger(const std::filesystem::path& path);

struct FitOptions {
  // `loss`, `metrics` and `forward` are as in EvaluateOptions.
  Criterion loss{};
  Metrics metrics{};
  Forward forward{};

  /// The total number of epochs, including any that the checkpoint has already completed.
  std::int64_t epochs = 1;
  // `batch_size`, `shuffle`, `drop_last` and `prefetch` are as in DataLoaderOptions.
  std::int64_t batch_size = 32;
  bool shuffle = true;
  bool drop_last = false;
  int prefetch = 2;

  /// Evaluated after each epoch.
  std::optional<Dataset> validation{};
  /// Instead of `validation`: the fraction of the examples to hold out for validation.
  double validation_split = 0;

  /// Stepped after each epoch, or after each step with `schedule_each_step`.
  std::optional<optim::LRScheduler> schedule{};
  bool schedule_each_step = false;
  /// If set, each step clips the gradients to this norm with clip_grad_norm().
  std::optional<double> max_grad_norm{};

  /// The checkpoint file. It is written after each epoch, and when a callback stops the run.
  std::filesystem::path checkpoint{};
  /// If above 0, the checkpoint is also written every so many steps within an epoch.
  std::int64_t checkpoint_every = 0;
  /// Whether to resume from an existing checkpoint, rather than overwrite it.
  bool resume = true;

  std::vector<Callback> callbacks{};
  /// Reports on standard error: a progress bar on a terminal, and a line for each epoch.
  bool progress = true;
};

/// Trains with a compiled step, on the device of the optimiser's parameters, and leaves the model
/// in evaluation mode. Throws at the first non-finite loss, and never writes a checkpoint of
/// weights that have become non-finite. With a DistributedOptimizer, each batch is sharded across
/// the ranks, the scores cover all examples, and only rank 0 prints, reads and writes.
History fit(nn::Module& model, const optim::Optimizer& optimizer, const Dataset& dataset,
            const FitOptions& options = {});

}  // namespace plait
