// The update rule of each optimiser.
#include <limits>

#include "core/support/fail.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/optim.hpp"

namespace plait::optim {
namespace {

using Step = Optimizer::Step;

struct Hyperparameter {
  std::string_view name;
  double value;
  double highest = std::numeric_limits<double>::max();
};

/// A decay of 1 would keep a moving average at zero, and Adam's bias correction would divide by
/// zero.
constexpr double below_one = 1 - std::numeric_limits<double>::epsilon();

void check(std::string_view optimizer, std::initializer_list<Hyperparameter> hyperparameters) {
  for (const auto& [name, value, highest] : hyperparameters) {
    if (!(value >= 0 && value <= highest)) fail("{}: {} cannot be {}", optimizer, name, value);
  }
}

Tensor decayed_gradient(const Step& step, double weight_decay) {
  return weight_decay == 0 ? step.gradient : step.gradient + step.value * weight_decay;
}

/// Assigns a slot and returns it.
Tensor set(Tensor slot, const Tensor& value) {
  slot.assign(value);
  return slot;
}

Tensor average(const Tensor& slot, const Tensor& sample, double decay) {
  return set(slot, slot * decay + sample * (1 - decay));
}

template <class Options>
Optimizer::Rule adam(std::string_view name, const Options& options, bool decoupled) {
  check(name, {{"the first beta", options.betas.first, below_one},
               {"the second beta", options.betas.second, below_one},
               {"eps", options.eps},
               {"weight_decay", options.weight_decay}});
  return [=](const Step& step) {
    const auto [beta1, beta2] = options.betas;
    const Tensor gradient = decayed_gradient(step, decoupled ? 0 : options.weight_decay);
    const Tensor mean = average(step.slot("exp_avg"), gradient, beta1);
    Tensor squares = average(step.slot("exp_avg_sq"), square(gradient), beta2);
    if (options.amsgrad)
      squares = set(step.slot("max_exp_avg_sq"), maximum(step.slot("max_exp_avg_sq"), squares));
    // Numerator and denominator are multiplied by `gathered`, which saves a division. Divisions
    // take most of the time.
    const Tensor gathered = broadcast_to(step.gathered(beta2), mean.shape());
    const Tensor direction =
        mean * gathered /
        ((sqrt(squares * gathered) + gathered * options.eps) * step.gathered(beta1));
    return step.value -
           (decoupled ? direction + step.value * options.weight_decay : direction) * step.lr;
  };
}

Optimizer::Rule sgd(const SGDOptions& options) {
  check("SGD", {{"momentum", options.momentum},
                {"dampening", options.dampening},
                {"weight_decay", options.weight_decay}});
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
    fail("SGD: nesterov needs a momentum, and no dampening");
  return [=](const Step& step) {
    const Tensor gradient = decayed_gradient(step, options.weight_decay);
    if (options.momentum == 0) return step.value - gradient * step.lr;
    const Tensor push = options.dampening == 0
                            ? gradient
                            : where(step.count == 1, gradient, gradient * (1 - options.dampening));
    const Tensor velocity = step.slot("momentum_buffer");
    velocity.assign(velocity * options.momentum + push);
    return step.value -
           (options.nesterov ? gradient + velocity * options.momentum : velocity) * step.lr;
  };
}

Optimizer::Rule adagrad(const AdagradOptions& options) {
  check("Adagrad", {{"lr_decay", options.lr_decay},
                    {"weight_decay", options.weight_decay},
                    {"initial_accumulator_value", options.initial_accumulator_value},
                    {"eps", options.eps}});
  return [=](const Step& step) {
    const Tensor gradient = decayed_gradient(step, options.weight_decay);
    const Tensor squares = step.slot("sum", options.initial_accumulator_value);
    squares.assign(squares + square(gradient));
    const Tensor lr =
        options.lr_decay == 0 ? step.lr : step.lr / (1 + (step.count - 1) * options.lr_decay);
    return step.value - gradient / (sqrt(squares) + options.eps) * lr;
  };
}

Optimizer::Rule adadelta(const AdadeltaOptions& options) {
  check("Adadelta",
        {{"rho", options.rho, 1}, {"eps", options.eps}, {"weight_decay", options.weight_decay}});
  return [=](const Step& step) {
    const Tensor gradient = decayed_gradient(step, options.weight_decay);
    const Tensor squares = average(step.slot("square_avg"), square(gradient), options.rho);
    const Tensor changes = step.slot("acc_delta");
    const Tensor change = sqrt((changes + options.eps) / (squares + options.eps)) * gradient;
    average(changes, square(change), options.rho);
    return step.value - change * step.lr;
  };
}

Optimizer::Rule rmsprop(const RMSpropOptions& options) {
  check("RMSprop", {{"alpha", options.alpha, 1},
                    {"eps", options.eps},
                    {"weight_decay", options.weight_decay},
                    {"momentum", options.momentum}});
  return [=](const Step& step) {
    const Tensor gradient = decayed_gradient(step, options.weight_decay);
    Tensor variance = average(step.slot("square_avg"), square(gradient), options.alpha);
    if (options.centered)
      variance = variance - square(average(step.slot("grad_avg"), gradient, options.alpha));
    Tensor direction = gradient / (sqrt(variance) + options.eps);
    if (options.momentum > 0)
      direction = set(step.slot("momentum_buffer"),
                      step.slot("momentum_buffer") * options.momentum + direction);
    return step.value - direction * step.lr;
  };
}

}  // namespace

SGD::SGD(Parameters parameters, const SGDOptions& options)
    : Optimizer(std::move(parameters), options.lr, sgd(options)) {}
Adam::Adam(Parameters parameters, const AdamOptions& options)
    : Optimizer(std::move(parameters), options.lr, adam("Adam", options, false)) {}
AdamW::AdamW(Parameters parameters, const AdamWOptions& options)
    : Optimizer(std::move(parameters), options.lr, adam("AdamW", options, true)) {}
Adagrad::Adagrad(Parameters parameters, const AdagradOptions& options)
    : Optimizer(std::move(parameters), options.lr, adagrad(options)) {}
Adadelta::Adadelta(Parameters parameters, const AdadeltaOptions& options)
    : Optimizer(std::move(parameters), options.lr, adadelta(options)) {}
RMSprop::RMSprop(Parameters parameters, const RMSpropOptions& options)
    : Optimizer(std::move(parameters), options.lr, rmsprop(options)) {}

}  // namespace plait::optim
