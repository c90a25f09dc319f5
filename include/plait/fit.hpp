// The usual training loop, and the scoring of a model on a dataset.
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

/// A loss or a metric: its mean over a batch, in plait's ops.
using Criterion = std::function<Tensor(const Tensor& outputs, const Tensor& targets)>;
using Metrics = std::map<std::string, Criterion, std::less<>>;
/// Gives a model's outputs for the inputs of a batch.
using Forward = std::function<Tensor(const Tensors& inputs)>;
/// "loss" and each metric, by name.
using Scores = std::map<std::string, double, std::less<>>;

/// The share of right answers. `outputs` are scores [batch, classes, ...], or one logit for each
/// example where there are two classes. `targets` are labels, of which -100 does not count, or
/// probabilities of the same shape. As a metric, and wherever else the outputs have a graph or a
/// tape, it also knows one probability from a sigmoid, and the axis of a softmax.
Tensor accuracy(const Tensor& outputs, const Tensor& targets);

struct EvaluateOptions {
  /// The default is the cross-entropy that suits the model's last op and the targets, and brings
  /// the metric "accuracy" with it. It throws where they are not those of a classifier.
  Criterion loss{};
  Metrics metrics{};
  std::int64_t batch_size = 32;
  /// The default calls the model; of a Model's several outputs it takes the first.
  Forward forward{};
  /// Is told after each batch how many examples are done. What it throws ends the pass.
  std::function<void(std::int64_t)> on_batch{};
};
/// The mean scores over all examples, in evaluation mode and with no augmentation. The loss
/// includes the regularisers of the model's file.
Scores evaluate(nn::Module& model, const Dataset& dataset, const EvaluateOptions& options = {});

/// As in EvaluateOptions.
struct ConfusionMatrixOptions {
  std::int64_t batch_size = 32;
  Forward forward{};
  std::function<void(std::int64_t)> on_batch{};
};
/// Element [i, j] counts the examples of class i that the model takes for class j. It is int64, on
/// the CPU. Outputs and targets are read as by accuracy().
Tensor confusion_matrix(nn::Module& model, const Dataset& dataset,
                        const ConfusionMatrixOptions& options = {});
/// A table of it, with each class's recall and precision.
std::string format_confusion_matrix(const Tensor& matrix,
                                    const std::vector<std::string>& classes = {});

/// The scores of each finished epoch: "loss" and the metrics as they were during training, the same
/// with "val_" in front on the validation data, and "lr" as the epoch's last step had it.
struct History {
  std::map<std::string, std::vector<double>, std::less<>> columns;

  [[nodiscard]] std::int64_t epochs() const;
  /// Throws, listing the names, if there is no such column.
  [[nodiscard]] const std::vector<double>& operator[](std::string_view name) const;
  /// Adds an epoch. NaN fills in for a score that some epochs lack.
  void append(const Scores& scores);
  /// A header, and a row for each epoch, numbered from 1. Replaces the file in one step.
  void save_csv(const std::filesystem::path& path) const;
};

/// Where a run of fit() stands.
struct Progress {
  nn::Module* model = nullptr;
  /// The present epoch, from 0, and how many there are to be.
  std::int64_t epoch = 0;
  std::int64_t epochs = 0;
  /// The steps of this epoch that are done, and how many it has.
  std::int64_t step = 0;
  std::int64_t steps = 0;
  /// The means over this epoch so far. At its end, its row of the history.
  Scores scores{};
  History history{};

  /// For callbacks to keep what they need. It is saved in the checkpoint, and restored from it.
  TensorMap state{};
  /// Set it to end the run before the next step.
  bool stop = false;
  /// Of this process, if several share the run. All call the callbacks, and any may stop it.
  int rank = 0;
};

/// Any of the functions may be empty. What they throw ends the run.
struct Callback {
  using Hook = std::function<void(Progress&)>;
  /// After the model is put in training mode; also where a run resumes within an epoch.
  Hook on_epoch_begin{};
  Hook on_step{};
  Hook on_validation_step{};
  /// After validation, and before the checkpoint is written.
  Hook on_epoch_end{};
  /// Unless the run ends with an exception.
  Hook on_end{};
};

struct EarlyStoppingOptions {
  /// A column of the history.
  std::string monitor = "val_loss";
  /// The run stops after this many epochs in a row that bring no improvement.
  std::int64_t patience = 3;
  /// A change that is no larger is no improvement.
  double min_delta = 0;
  /// Whether more is better. The default is true for a name that ends in "accuracy".
  std::optional<bool> maximize{};
  /// The model is left with the weights of its best epoch, whether or not the run stops early.
  bool restore_best_weights = false;
};
Callback early_stopping(const EarlyStoppingOptions& options = {});
/// Calls History::save_csv() after each epoch.
Callback csv_logger(const std::filesystem::path& path);

struct FitOptions {
  /// These three are as in EvaluateOptions.
  Criterion loss{};
  Metrics metrics{};
  Forward forward{};

  /// In all, those that a checkpoint has behind it included.
  std::int64_t epochs = 1;
  /// These four are as in DataLoaderOptions.
  std::int64_t batch_size = 32;
  bool shuffle = true;
  bool drop_last = false;
  int prefetch = 2;

  /// Is scored after each epoch. Or else `validation_split` of the examples are held out for that.
  std::optional<Dataset> validation{};
  double validation_split = 0;

  /// Is stepped after each epoch, or else after each step.
  std::optional<optim::LRScheduler> schedule{};
  bool schedule_each_step = false;
  /// For clip_grad_norm().
  std::optional<double> max_grad_norm{};

  /// Is written after each epoch, and when a callback stops the run.
  std::filesystem::path checkpoint{};
  /// Above 0, it is also written after this many steps of an epoch, and each multiple of that.
  std::int64_t checkpoint_every = 0;
  /// Whether the run goes on from a checkpoint that exists, or else replaces it.
  bool resume = true;

  std::vector<Callback> callbacks{};
  /// On standard error: a bar on a terminal, and a line for each epoch.
  bool progress = true;
};

/// Trains with a compiled step, on the device of the optimiser's parameters, and leaves the model
/// in evaluation mode. Throws at the first loss that is not finite, and never writes a checkpoint
/// of weights that have stopped being so. With a DistributedOptimizer the ranks share out each
/// batch, the scores are over all examples, and only rank 0 prints, reads and writes.
History fit(nn::Module& model, const optim::Optimizer& optimizer, const Dataset& dataset,
            const FitOptions& options = {});

}  // namespace plait
