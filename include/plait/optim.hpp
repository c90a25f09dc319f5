// Optimisers and schedules, with PyTorch's rules and defaults. All their state is variables, so
// step() can be part of a compiled function, and a new learning rate needs no recompiling.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "plait/tensor.hpp"

namespace plait::optim {

/// Updates variables from their grad(), and skips those that have none. A copy shares the state.
class Optimizer {
 public:
  /// One parameter's part in a step. Halves are given, and their state is kept, as float32.
  class Step;
  /// Gives the parameter's new value.
  using Rule = std::function<Tensor(const Step&)>;

  Optimizer(Tensors parameters, double lr, Rule rule);

  void step() const;
  void zero_grad() const;

  [[nodiscard]] const Tensors& parameters() const;
  [[nodiscard]] double lr() const;
  void set_lr(const TensorLike& lr) const;

  /// "lr", "steps", and "INDEX.NAME" for each slot of each parameter that has had a step.
  [[nodiscard]] TensorMap state_dict() const;
  /// Nothing changes if it throws.
  void load_state_dict(const TensorMap& state) const;

 private:
  struct State;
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
  Step(State& state, std::size_t index, Tensor counts)
      : state_(state), index_(index), counts_(std::move(counts)) {}

  State& state_;
  std::size_t index_;
  Tensor counts_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};
struct SGD : Optimizer {
  explicit SGD(Tensors parameters, const SGDOptions& options = {});
};

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};
struct Adam : Optimizer {
  explicit Adam(Tensors parameters, const AdamOptions& options = {});
};

/// Adam, but the decay shrinks the weights and does not pass through the averages.
struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};
struct AdamW : Optimizer {
  explicit AdamW(Tensors parameters, const AdamWOptions& options = {});
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};
struct Adagrad : Optimizer {
  explicit Adagrad(Tensors parameters, const AdagradOptions& options = {});
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};
struct Adadelta : Optimizer {
  explicit Adadelta(Tensors parameters, const AdadeltaOptions& options = {});
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};
struct RMSprop : Optimizer {
  explicit RMSprop(Tensors parameters, const RMSpropOptions& options = {});
};

/// Scales the gradients so that their joint norm is at most `max_norm`. Returns what it was.
Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type = 2);
/// Clips each element of the gradients to ±`clip_value`.
void clip_grad_value(const Tensors& parameters, double clip_value);

/// Sets an optimiser's learning rate from the number of step() calls. A copy shares the state.
class LRScheduler {
 public:
  /// Gives the rate from the optimiser's first one and that number, both float64 scalars.
  using Formula = std::function<Tensor(const Tensor& initial_lr, const Tensor& count)>;

  LRScheduler(Optimizer optimizer, Formula formula);

  void step() const;
  [[nodiscard]] TensorMap state_dict() const;
  void load_state_dict(const TensorMap& state) const;

 private:
  void update_optimizer() const;

  Optimizer optimizer_;
  Formula formula_;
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
