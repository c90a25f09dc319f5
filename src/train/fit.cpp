// The training loop. Between steps, all its state is in the model, the optimiser, the schedule, the
// random stream and a Position, which is why a checkpoint resumes it exactly.
#include "plait/fit.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/common/file.hpp"
#include "nn/support.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/compile.hpp"
#include "plait/distributed.hpp"
#include "train/checkpoint.hpp"
#include "train/data/data_rng.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/optim/regularization.hpp"
#include "train/parallel/averager.hpp"
#include "train/parallel/process_group.hpp"
#include "train/progress_bar.hpp"

namespace plait {
namespace {

/// Adds the regularisers' gradients. The optimiser's step would do so too, but Keras clips the
/// gradient of the whole loss, so it must happen before clipping.
void add_regularizers(const Tensors& parameters) {
  optim::average_gradients(parameters);
  for (const Tensor& x : parameters) {
    if (optim::is_regularized(x)) x.set_grad(optim::regularized_gradient(x));
  }
  optim::accept_gradients(parameters);
}

class Run {
 public:
  Run(nn::Module& model, const optim::Optimizer& optimizer, const Dataset& training,
      FitOptions options)
      : model_(model),
        optimizer_(optimizer),
        options_(std::move(options)),
        group_(optimizer.is_distributed()),
        examples_(training.size()),
        loader_(training, {.batch_size = options_.batch_size,
                           .shuffle = options_.shuffle,
                           .drop_last = options_.drop_last,
                           .prefetch = options_.prefetch}),
        predict_(predictor(model, options_.forward)),
        objective_(options_.loss, options_.metrics),
        position_{.progress = {.model = &model, .epochs = options_.epochs, .steps = loader_.size()},
                  .batching = {training.size(), options_.batch_size, options_.shuffle ? 1 : 0,
                               loader_.size()}} {
    if (loader_.size() == 0)
      fail("fit: {} examples make no batch of {}", training.size(), options_.batch_size);
    progress_.rank = group_.rank();
    options_.progress &= group_.leads();
    if (options_.progress) options_.callbacks.insert(options_.callbacks.begin(), progress_bar());
    // Initialise lazy layers, since a checkpoint needs their weights from the start.
    if (std::ranges::any_of(nn::parameters_and_buffers(model), nn::is_unsized)) dry_run(training);
    // Detect validation data that does not suit the model now, not after an epoch.
    if (options_.validation) dry_run(*options_.validation);
    if (optimizer.is_distributed()) {
      distributed::broadcast_state(model);
      loader_ = distributed::DistributedOptimizer(optimizer).shard(loader_);
    }
    never_finite_ = non_finite_state();
  }

  History operator()() {
    if (!options_.checkpoint.empty()) open_checkpoint();
    create_columns();
    while (progress_.epoch < progress_.epochs && !progress_.stop) run_epoch();
    // This also makes the other ranks wait until the leader has written its last checkpoint.
    group_.copy_leaders_buffers(model_);
    if (optimizer_.is_distributed()) optimizer_.state().averager->reset_share();
    model_.eval();
    notify(&Callback::on_end);
    return progress_.history;
  }

 private:
  /// This rank's part of the batch size. It is also the batch size for validation.
  [[nodiscard]] std::int64_t own_batch_size() const {
    return std::max<std::int64_t>(group_.part_of(options_.batch_size), 1);
  }

  Totals score(const Dataset& examples, std::function<void(std::int64_t)> on_batch = {}) const {
    return total_scores(
        model_, examples,
        {options_.loss, options_.metrics, own_batch_size(), options_.forward, std::move(on_batch)});
  }

  void dry_run(const Dataset& all) const {
    score(all.subset(in_order(std::min(all.size(), own_batch_size()))));
  }

  Scores validate(const Dataset& all) {
    group_.copy_leaders_buffers(model_);
    const std::vector<std::int64_t> indices = in_order(all.size());
    const Dataset::Indices own = group_.part_of(indices);
    const auto on_batch = [this](std::int64_t) { call(&Callback::on_validation_step); };
    const Totals totals =
        own.empty() ? Totals() : score(all.subset({own.begin(), own.end()}), on_batch);
    return group_.sum(totals, objective_.names()).means();
  }

  /// Creates the history's columns, so that a callback that asks for a wrong name fails before the
  /// first epoch.
  void create_columns() {
    const std::vector<double> unknown(progress_.history.epochs(), std::nan(""));
    progress_.history.columns.try_emplace("lr", unknown);
    for (const std::string& name : objective_.names()) {
      progress_.history.columns.try_emplace(name, unknown);
      if (options_.validation) progress_.history.columns.try_emplace("val_" + name, unknown);
    }
  }

  /// One training step. This is the function that is compiled.
  [[nodiscard]] Tensors step(const Tensors& batch) const {
    const auto zero_grad = [this] {
      model_.zero_grad();
      optimizer_.zero_grad();
    };
    zero_grad();
    const Tensor outputs = predict_(batch);
    const auto [loss, scores] =
        objective_.score(outputs, batch.back(), optim::regularization_loss(model_));
    if (loss.requires_grad()) loss.backward();
    const auto has_gradient = [](const Tensor& parameter) { return parameter.grad().defined(); };
    if (std::ranges::none_of(optimizer_.parameters(), has_gradient)) {
      fail(
          "fit: the loss has no gradient for any of the optimiser's parameters. Are they frozen, "
          "or those of another model?");
    }
    add_regularizers(optimizer_.parameters());
    if (options_.max_grad_norm)
      optim::clip_grad_norm(optimizer_.parameters(), *options_.max_grad_norm);
    optimizer_.state().step({.regularizes = false});
    // Cleared gradients need no memory of their own, and those that the optimiser does not use are
    // never computed.
    zero_grad();
    return {scores};
  }

  void run_epoch() {
    model_.train();
    notify(&Callback::on_epoch_begin);
    if (progress_.stop) return;
    if (progress_.step == 0) position_.key = loader_.draw_key();
    double lr = 0;
    for (auto batch = loader_.epoch(position_.key, progress_.step); batch != loader_.end();
         ++batch) {
      const bool is_last = progress_.step + 1 == progress_.steps;
      if (is_last) lr = optimizer_.lr();
      run_step(*batch);
      // finish_epoch() saves a checkpoint itself.
      if (is_last) break;
      const std::int64_t every = options_.checkpoint_every;
      if (progress_.stop || (every > 0 && progress_.step % every == 0)) save();
      if (progress_.stop) return;
    }
    finish_epoch(lr);
  }

  void run_step(const Tensors& batch) {
    const std::int64_t left = examples_ - (progress_.step * options_.batch_size);
    const std::int64_t own = group_.part_of(std::min(left, options_.batch_size));
    const std::vector<std::string>& names = objective_.names();
    position_.totals += group_.sum(Totals::of(names, step_(batch)[0], own), names);
    ++progress_.step;
    progress_.scores = position_.totals.means();
    // Check the sum, since the mean is NaN as long as every label has been ignored.
    require_finite("loss", position_.totals.sums["loss"]);
    if (options_.schedule && options_.schedule_each_step) options_.schedule->step();
    notify(&Callback::on_step);
  }

  void finish_epoch(double lr) {
    if (position_.totals.counts["loss"] == 0) fail("fit: the loss ignores all labels of the data");
    require_finite_state();
    progress_.scores["lr"] = lr;
    if (options_.validation) {
      for (const auto& [name, mean] : validate(*options_.validation))
        progress_.scores["val_" + name] = mean;
      require_finite("validation loss", progress_.scores["val_loss"]);
    }
    progress_.history.append(progress_.scores);
    if (options_.schedule && !options_.schedule_each_step) options_.schedule->step();
    notify(&Callback::on_epoch_end);
    ++progress_.epoch;
    progress_.step = 0;
    progress_.scores.clear();
    position_.totals = {};
    save();
  }

  void call(Callback::Hook Callback::* hook) {
    for (const Callback& callback : options_.callbacks) {
      if (callback.*hook) (callback.*hook)(progress_);
    }
  }

  /// Like call(), for a hook that all ranks reach together. Any rank can then stop them all.
  void notify(Callback::Hook Callback::* hook) {
    call(hook);
    progress_.stop = group_.any(progress_.stop);
  }

  void open_checkpoint() {
    const std::filesystem::path& path = options_.checkpoint;
    // Detect a checkpoint that cannot be written now, not after an epoch.
    require_complete_checkpoints(model_, optimizer_);
    if (group_.leads()) static_cast<void>(OutputFile(path));
    // Only the leader reads the file, since the other ranks may not share its file system.
    const bool reads = group_.leads() && options_.resume && std::filesystem::exists(path);
    if (!group_.any(reads)) return;
    const TensorMap all = group_.from_leader(reads ? read_checkpoint(path) : TensorMap());
    const TensorMap extra = restore_checkpoint(all, path, model_, {optimizer_, options_.schedule});
    try {
      position_.restore(extra);
    } catch (const Error& error) {
      fail("fit: cannot resume from {}: {}", path.string(), error.what());
    }
    has_checkpoint_ = true;
    if (options_.progress) {
      fmt::print(stderr, "resuming from {}, after {} epochs and {} steps\n", path.string(),
                 progress_.epoch, progress_.step);
    }
  }

  void save() {
    if (options_.checkpoint.empty()) return;
    if (progress_.step > 0) require_finite_state();
    if (group_.leads()) {
      save_checkpoint(options_.checkpoint, model_, {optimizer_, options_.schedule},
                      position_.to_tensors());
    }
    has_checkpoint_ = true;
  }

  [[nodiscard]] std::set<std::string> non_finite_state() const {
    TensorMap state = model_.state_dict();
    put_section(state, "optimizer.", optimizer_.state_dict());
    std::set<std::string> names;
    for (const auto& [name, x] : state) {
      if (is_floating(x.dtype()) && !all(isfinite(computable(x))).item<bool>()) names.insert(name);
    }
    return names;
  }

  void require_finite(std::string_view name, double loss) const {
    if (!std::isfinite(loss))
      diverged(fmt::format("the {} is {}", name, std::isnan(loss) ? "NaN" : "infinite"));
  }

  /// A finite loss may have a gradient that is not finite, which only the next loss would reveal.
  void require_finite_state() const {
    for (const std::string& name : non_finite_state()) {
      if (!never_finite_.contains(name)) diverged(fmt::format("\"{}\" is not finite", name));
    }
  }

  [[noreturn]] void diverged(const std::string& symptom) const {
    std::string message = fmt::format(
        "fit: {} at step {} of epoch {}. Look for such values in the data, or try a lower learning "
        "rate or max_grad_norm; detect_anomaly() finds the op",
        symptom, progress_.step, progress_.epoch + 1);
    if (has_checkpoint_) {
      message += fmt::format(
          ". The last good checkpoint is {}; resuming from it restores its learning rate too",
          options_.checkpoint.string());
    }
    throw Error(message);
  }

  nn::Module& model_;
  const optim::Optimizer& optimizer_;
  FitOptions options_;
  ProcessGroup group_;
  std::int64_t examples_;
  DataLoader loader_;
  Forward predict_;
  Objective objective_;
  CompiledFunction step_{[this](const Tensors& batch) { return step(batch); }};
  Position position_;
  Progress& progress_ = position_.progress;
  bool has_checkpoint_ = false;
  /// State that is not finite on purpose, such as an attention mask.
  std::set<std::string> never_finite_;
};

void check_validation(const Dataset& validation, const Dataset& training) {
  if (validation.size() == 0) fail("fit: the validation data has no examples");
  const auto &ours = training.classes(), &theirs = validation.classes();
  const auto [left, right] = std::ranges::mismatch(ours, theirs);
  if (left == ours.end() || right == theirs.end()) return;
  fail(
      "fit: label {} is \"{}\" in the training data, but \"{}\" in the validation data; give both "
      "the same `classes`",
      left - ours.begin(), *left, *right);
}

}  // namespace

History fit(nn::Module& model, const optim::Optimizer& optimizer, const Dataset& dataset,
            const FitOptions& options) {
  if (options.epochs < 0) fail("fit: epochs cannot be {}", options.epochs);
  if (options.checkpoint_every < 0 || (options.checkpoint_every > 0 && options.checkpoint.empty()))
    fail("fit: checkpoint_every must be 0, or positive and given with a checkpoint");
  if (options.validation) check_validation(*options.validation, dataset);
  const GradMode with_gradients(true);
  if (options.validation_split == 0) return Run(model, optimizer, dataset, options)();

  if (options.validation) fail("fit: give validation or validation_split, but not both");
  const auto [training, held_out] = dataset.split(options.validation_split);
  FitOptions settings = options;
  settings.validation = held_out;
  return Run(model, optimizer, training, std::move(settings))();
}

}  // namespace plait
