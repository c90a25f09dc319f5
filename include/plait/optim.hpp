// Optimisers and schedules, with PyTorch's rules and defaults. All their state is variables, so
// step() can be part of a compiled function, and a new learning rate needs no recompiling.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "plait/tensor.hpp"

namespace plait::optim {

/// What an optimiser updates. One that is only for minimize() needs none.
struct Parameters : std::optional<Tensors> {
  using optional::optional;
  Parameters(std::initializer_list<Tensor> list) : optional(list) {}
};

struct MinimizeOptions {
  /// The default is the optimiser's parameters, or else the graph's trainable_variables().
  Tensors var_list{};
  /// A variable that counts the steps.
  Tensor global_step{};
  /// Of the node; the default is "train".
  std::string name{};
};
/// Pairs of a gradient, which is undefined if there is none, and its variable.
using Gradients = std::vector<std::pair<Tensor, Tensor>>;

/// Updates variables from their grad(), and skips those that have none. A copy shares the state.
///
/// Where a model's file gives a weight a regulariser, a step adds its gradient, and where it gives
/// a constraint, a step ends with that.
class Optimizer {
 public:
  /// One parameter's part in a step. Halves are given, and their state is kept, as float32.
  class Step;
  /// Gives the parameter's new value.
  using Rule = std::function<Tensor(const Step&)>;

  /// For minimize(), `lr` may be a node of the graph.
  Optimizer(Parameters parameters, const TensorLike& lr, Rule rule);

  void step() const;
  void zero_grad() const;

  /// The node of a graph that takes one step down `loss`. The state that the rule needs becomes
  /// variables of the graph, so make the initialiser afterwards.
  [[nodiscard]] Tensor minimize(const Tensor& loss, const MinimizeOptions& options = {}) const;
  /// Its two halves.
  [[nodiscard]] Gradients compute_gradients(const Tensor& loss, const Tensors& var_list = {}) const;
  [[nodiscard]] Tensor apply_gradients(const Gradients& gradients, const Tensor& global_step = {},
                                       const std::string& name = {}) const;

  [[nodiscard]] const Tensors& parameters() const;
  [[nodiscard]] double lr() const;
  void set_lr(const TensorLike& lr) const;
  /// Whether a DistributedOptimizer has been made of it, in a process that a launcher started.
  [[nodiscard]] bool is_distributed() const;

  /// "lr", "steps", and "INDEX.NAME" for each slot of each parameter that has had a step.
  [[nodiscard]] TensorMap state_dict() const;
  /// Nothing changes if it throws.
  void load_state_dict(const TensorMap& state) const;

  /// For plait's own use.
  struct State;
  [[nodiscard]] State& state() const { return *state_; }

 private:
  [[nodiscard]] bool counts_steps() const;

  std::shared_ptr<State> state_;
};

class Optimizer::Step {
 public:
  Tensor value;
  Tensor gradient;
  /// Scalars: the learning rate, and the number of this step for this parameter, from 1.
  Tensor lr;
  Tensor count;

  /// A variable of the parameter's shape that lasts from step to step. It starts as `initial`.
  [[nodiscard]] Tensor slot(std::string_view name, double initial = 0) const;
  /// The scalar 1 - decayᶜᵒᵘⁿᵗ: the weight that a moving average has gathered since it was zero.
  [[nodiscard]] Tensor gathered(double decay) const;

 private:
  friend class Optimizer;
  friend struct Optimizer::State;
  using FindSlot = std::function<Tensor(std::string_view, double)>;
  Step(FindSlot find_slot, std::size_t index, Tensor counts)
      : find_slot_(std::move(find_slot)), index_(index), counts_(std::move(counts)) {}

  FindSlot find_slot_;
  std::size_t index_;
  Tensor counts_;
};

struct SGDOptions {
  TensorLike lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};
struct SGD : Optimizer {
  explicit SGD(Parameters parameters, const SGDOptions& options = {});
  explicit SGD(const SGDOptions& options = {}) : SGD(std::nullopt, options) {}
};

struct AdamOptions {
  TensorLike lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};
struct Adam : Optimizer {
  explicit Adam(Parameters parameters, const AdamOptions& options = {});
  explicit Adam(const AdamOptions& options = {}) : Adam(std::nullopt, options) {}
};

/// Adam, but the decay shrinks the weights and does not pass through the averages.
struct AdamWOptions {
  TensorLike lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};
struct AdamW : Optimizer {
  explicit AdamW(Parameters parameters, const AdamWOptions& options = {});
  explicit AdamW(const AdamWOptions& options = {}) : AdamW(std::nullopt, options) {}
};

struct AdagradOptions {
  TensorLike lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};
struct Adagrad : Optimizer {
  explicit Adagrad(Parameters parameters, const AdagradOptions& options = {});
  explicit Adagrad(const AdagradOptions& options = {}) : Adagrad(std::nullopt, options) {}
};

struct AdadeltaOptions {
  TensorLike lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};
struct Adadelta : Optimizer {
  explicit Adadelta(Parameters parameters, const AdadeltaOptions& options = {});
  explicit Adadelta(const AdadeltaOptions& options = {}) : Adadelta(std::nullopt, options) {}
};

struct RMSpropOptions {
  TensorLike lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};
struct RMSprop : Optimizer {
  explicit RMSprop(Parameters parameters, const RMSpropOptions& options = {});
  explicit RMSprop(const RMSpropOptions& options = {}) : RMSprop(std::nullopt, options) {}
};

/// Scales the gradients so that their joint norm is at most `max_norm`. Returns what it was.
Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type = 2);
/// Clips each element of the gradients to ±`clip_value`.
void clip_grad_value(const Tensors& parameters, double clip_value);

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
};

/// Keeps small gradients from vanishing in float16, by scaling the loss. A step whose gradients
/// overflow is skipped, and lowers the scale. It never waits for a device, and can be compiled:
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});

  [[nodiscard]] Tensor scale(const Tensor& loss) const;
  /// Divides the gradients by the scale. step() does that, unless it was done, say to clip them.
  void unscale(const Optimizer& optimizer) const;
  /// Once for each optimiser between two calls of update().
  void step(const Optimizer& optimizer) const;
  void update() const;

  [[nodiscard]] double get_scale() const;
  [[nodiscard]] TensorMap state_dict() const;
  void load_state_dict(const TensorMap& state) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Changes an optimiser's learning rate at each step(). It starts from the rate that it finds then,
/// so schedules chain, and a rate that was set in between counts. A copy shares the state.
class LRScheduler {
 public:
  /// Gives the rate from the optimiser's first one and the number of steps, both float64 scalars.
  using Formula = std::function<Tensor(const Tensor& initial_lr, const Tensor& count)>;

  /// A step multiplies the rate by the factor between the formula's last value and its next. If the
  /// last was zero, it adds the next.
  LRScheduler(Optimizer optimizer, const Formula& formula);

  void step() const;
  [[nodiscard]] TensorMap state_dict() const;
  /// The rate moves along to that step, unless the optimiser's has been set or loaded.
  void load_state_dict(const TensorMap& state) const;

 protected:
  /// Gives the rate for step `count` from the one before it.
  using Recurrence =
      std::function<Tensor(const Tensor& lr, const Tensor& initial_lr, const Tensor& count)>;
  /// For a schedule that chains in a way of its own, and leaves the first rate as it is.
  LRScheduler(Optimizer optimizer, Formula formula, Recurrence recurrence);

 private:
  [[nodiscard]] Tensor scheduled_lr() const;
  /// It also brings the state to the device of the parameters.
  [[nodiscard]] Tensor present_lr() const;

  Optimizer optimizer_;
  Formula formula_;
  Recurrence recurrence_;
  Tensor initial_lr_;
  Tensor count_;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
struct StepLR : LRScheduler {
  StepLR(Optimizer optimizer, std::int64_t step_size, double gamma = 0.1);
};

struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer optimizer, double gamma);
};

/// Follows half a cosine down to `eta_min`, which it reaches after `t_max` steps.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer optimizer, std::int64_t t_max, double eta_min = 0);
};

}  // namespace plait::optim
