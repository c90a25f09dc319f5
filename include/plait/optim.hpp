// Optimisers and learning-rate schedules, with PyTorch's update rules and defaults. All their state
// is in variables, so step() can be part of a compiled function, and a new learning rate needs no
// recompilation.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "plait/tensor.hpp"

namespace plait::optim {

/// The variables that an optimiser updates. An optimiser used only for minimize() needs none.
struct Parameters : std::optional<Tensors> {
  using optional::optional;
  Parameters(std::initializer_list<Tensor> list) : optional(list) {}
};

struct MinimizeOptions {
  /// The variables to update. The default is the optimiser's parameters, or else the graph's
  /// trainable_variables().
  Tensors var_list{};
  /// A variable that counts the steps.
  Tensor global_step{};
  /// The name of the node. The default is "train".
  std::string name{};
};
/// Pairs of a gradient, which is undefined if there is none, and its variable.
using Gradients = std::vector<std::pair<Tensor, Tensor>>;

/// Updates variables from their grad(), and skips those that have none. Copies share the state.
///
/// If a model's file gives a weight a regulariser, each step adds the regulariser's gradient. If it
/// gives the weight a constraint, each step ends by applying it.
class Optimizer {
 public:
  class Step;
  /// An update rule, which returns the parameter's new value.
  using Rule = std::function<Tensor(const Step&)>;

  /// An optimiser with a custom rule. For minimize(), `lr` may be a node of the graph.
  Optimizer(Parameters parameters, const TensorLike& lr, Rule rule);

  /// Updates the parameters once.
  void step() const;
  /// Clears the gradient of every parameter.
  void zero_grad() const;

  /// A graph node that takes one step to reduce `loss`. The rule's state becomes variables of the
  /// graph, so create the initialiser afterwards.
  [[nodiscard]] Tensor minimize(const Tensor& loss, const MinimizeOptions& options = {}) const;
  /// The first half of minimize(): nodes for the gradients of `loss`.
  [[nodiscard]] Gradients compute_gradients(const Tensor& loss, const Tensors& var_list = {}) const;
  /// The second half of minimize(): the node that applies `gradients`.
  [[nodiscard]] Tensor apply_gradients(const Gradients& gradients, const Tensor& global_step = {},
                                       const std::string& name = {}) const;

  [[nodiscard]] const Tensors& parameters() const;
  [[nodiscard]] double lr() const;
  void set_lr(const TensorLike& lr) const;
  /// Whether a DistributedOptimizer wraps it, in a process that a launcher started.
  [[nodiscard]] bool is_distributed() const;

  /// Has the keys "lr", "steps", and "INDEX.NAME" for each slot of each parameter that has had a
  /// step.
  [[nodiscard]] TensorMap state_dict() const;
  /// Restores a state_dict(). Nothing changes if it throws.
  void load_state_dict(const TensorMap& state) const;

  /// For plait's internal use.
  struct State;
  [[nodiscard]] State& state() const { return *state_; }

 private:
  [[nodiscard]] bool counts_steps() const;

  std::shared_ptr<State> state_;
};

/// What a Rule sees of one parameter in one step. float16 and bfloat16 parameters are presented as
/// float32, and their state is kept as float32.
class Optimizer::Step {
 public:
  /// The parameter's current value.
  Tensor value;
  Tensor gradient;
  /// The learning rate, as a scalar.
  Tensor lr;
  /// The number of this step for this parameter, counted from 1, as a scalar.
  Tensor count;

  /// A state variable of the parameter's shape, which persists between steps and starts as
  /// `initial`.
  [[nodiscard]] Tensor slot(std::string_view name, double initial = 0) const;
  /// The scalar 1 - decayᶜᵒᵘⁿᵗ: the bias correction of a moving average that started at zero.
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

struct AdamWOptions {
  TensorLike lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};
/// Adam with decoupled weight decay, which shrinks the weights directly and bypasses the averages.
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

/// Scales the gradients to a total norm of at most `max_norm`, and returns the original norm.
Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type = 2);
/// Clips each element of the gradients to ±`clip_value`.
void clip_grad_value(const Tensors& parameters, double clip_value);

struct GradScalerOptions {
  double init_scale = 65536;
  /// Multiplies the scale after `growth_interval` consecutive steps without an overflow.
  double growth_factor = 2;
  /// Multiplies the scale after an overflow.
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
};

/// Scales the loss, so that small gradients do not underflow in float16. A step whose gradients
/// overflow is skipped, and lowers the scale. It never waits for a device, and can be compiled:
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});

  /// The loss times the current scale.
  [[nodiscard]] Tensor scale(const Tensor& loss) const;
  /// Divides the gradients by the scale. step() does this unless it was already done, for example
  /// to clip the gradients.
  void unscale(const Optimizer& optimizer) const;
  /// Steps the optimiser, unless its gradients have overflowed. Call it once for each optimiser
  /// between two calls of update().
  void step(const Optimizer& optimizer) const;
  /// Adjusts the scale for the next iteration. Throws if there was no step() since the last call.
  void update() const;

  [[nodiscard]] double get_scale() const;
  [[nodiscard]] TensorMap state_dict() const;
  void load_state_dict(const TensorMap& state) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Changes an optimiser's learning rate at each step(). Each step starts from the optimiser's
/// current rate, so schedules chain, and a rate that was set in between is respected. Copies share
/// the state.
class LRScheduler {
 public:
  /// Computes the rate from the initial rate and the number of steps, both float64 scalars.
  using Formula = std::function<Tensor(const Tensor& initial_lr, const Tensor& count)>;

  /// Each step multiplies the rate by the ratio of the formula's new value to its previous value.
  /// If the previous value was zero, the step adds the new value instead.
  LRScheduler(Optimizer optimizer, const Formula& formula);

  void step() const;
  [[nodiscard]] TensorMap state_dict() const;
  /// Restores a state_dict(), and moves the rate to that step of the schedule, unless the
  /// optimiser's rate has been set or loaded.
  void load_state_dict(const TensorMap& state) const;

 protected:
  /// Computes the rate for step `count` from the previous rate.
  using Recurrence =
      std::function<Tensor(const Tensor& lr, const Tensor& initial_lr, const Tensor& count)>;
  /// For a schedule that has its own way to chain, and leaves the initial rate unchanged.
  LRScheduler(Optimizer optimizer, Formula formula, Recurrence recurrence);

 private:
  [[nodiscard]] Tensor scheduled_lr() const;
  /// Also moves the state to the device of the parameters.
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

/// Multiplies the rate by `gamma` at every step.
struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer optimizer, double gamma);
};

/// Follows half a cosine down to `eta_min`, which it reaches after `t_max` steps.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer optimizer, std::int64_t t_max, double eta_min = 0);
};

}  // namespace plait::optim
