// Learning-rate schedules. As in PyTorch, a step modifies the current rate, so schedules can be
// chained.
#include <numbers>

#include "core/tensor/in_place.hpp"
#include "core/tensor/variable.hpp"
#include "ops/support.hpp"
#include "train/optim/optimizer_state.hpp"

namespace plait::optim {
namespace {

/// Multiplies `lr` by after / before. If `before` is zero, as at the start of a warm-up, it adds
/// `after`.
Tensor rescaled(const Tensor& lr, const Tensor& before, const Tensor& after) {
  return where(before == 0, lr + after, lr / before * after);
}

/// (1 + cos(π · count / t_max)) / 2, in a form that does not cancel near its zeros.
Tensor cosine_height(const Tensor& count, std::int64_t t_max) {
  const auto half_period = static_cast<double>(t_max);
  const Tensor left = half_period - remainder(count, 2 * half_period);
  return square(sin(left * (std::numbers::pi / 2 / half_period)));
}

}  // namespace

LRScheduler::LRScheduler(Optimizer optimizer, Formula formula, Recurrence recurrence)
    : optimizer_(std::move(optimizer)),
      formula_(std::move(formula)),
      recurrence_(std::move(recurrence)) {
  if (optimizer_.parameters().empty())
    fail("a schedule needs an optimiser with parameters; in a graph, give `lr` as a node");
  std::optional<double>& initial_lr = optimizer_.state().initial_lr;
  if (!initial_lr) initial_lr = optimizer_.lr();
  const TensorOptions options{DType::float64, optimizer_.parameters().front().device()};
  initial_lr_ = variable(full(Shape{}, *initial_lr, options));
  count_ = variable(zeros(Shape{}, options));
}

LRScheduler::LRScheduler(Optimizer optimizer, const Formula& formula)
    : LRScheduler(std::move(optimizer), formula,
                  [formula](const Tensor& lr, const Tensor& initial_lr, const Tensor& count) {
                    return rescaled(lr, formula(initial_lr, count - 1), formula(initial_lr, count));
                  }) {
  initial_lr_.assign(optimizer_.state().lr);
  optimizer_.state().assign_lr(scheduled_lr());
}

Tensor LRScheduler::scheduled_lr() const {
  return formula_(computable(initial_lr_), computable(count_));
}

Tensor LRScheduler::present_lr() const {
  const Optimizer::State& state = optimizer_.state();
  state.follow_parameters();
  for (const Tensor& cell : {initial_lr_, count_}) move_variable(cell, state.lr.device());
  return computable(state.lr);
}

void LRScheduler::step() const {
  const Tensor lr = present_lr();
  count_.assign(computable(count_) + 1);
  optimizer_.state().assign_lr(recurrence_(lr, computable(initial_lr_), computable(count_)));
}

TensorMap LRScheduler::state_dict() const {
  return {{"initial_lr", state_entry("initial_lr", initial_lr_)},
          {"count", state_entry("count", count_)}};
}

void LRScheduler::load_state_dict(const TensorMap& state) const {
  const Tensor lr = present_lr();
  const Tensor before = read(scheduled_lr());
  load_scalars("a schedule", {{"initial_lr", initial_lr_}, {"count", count_}}, state);
  if (!optimizer_.state().was_given_lr)
    optimizer_.state().assign_lr(rescaled(lr, before, scheduled_lr()));
}

StepLR::StepLR(Optimizer optimizer, std::int64_t step_size, double gamma)
    : LRScheduler(
          std::move(optimizer),
          [=](const Tensor& initial_lr, const Tensor& count) {
            return initial_lr * pow(gamma, floor_divide(count, step_size));
          },
          [=](const Tensor& lr, const Tensor& /*initial_lr*/, const Tensor& count) {
            return where(remainder(count, step_size) == 0, lr * gamma, lr);
          }) {
  if (step_size < 1 || !(gamma >= 0))
    fail("a schedule cannot multiply the rate by {} every {} steps", gamma, step_size);
}

ExponentialLR::ExponentialLR(Optimizer optimizer, double gamma)
    : LRScheduler(StepLR(std::move(optimizer), 1, gamma)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer optimizer, std::int64_t t_max, double eta_min)
    : LRScheduler(
          std::move(optimizer),
          [=](const Tensor& initial_lr, const Tensor& count) {
            return eta_min + (initial_lr - eta_min) * cosine_height(count, t_max);
          },
          [=](const Tensor& lr, const Tensor& initial_lr, const Tensor& count) {
            const Tensor span = initial_lr - eta_min;
            const Tensor before = cosine_height(count - 1, t_max);
            const Tensor after = cosine_height(count, t_max);
            return where(before == 0, lr + span * after, eta_min + (lr - eta_min) / before * after);
          }) {
  if (t_max < 1 || !(eta_min >= 0))
    fail("a schedule cannot anneal the rate to {} in {} steps", eta_min, t_max);
}

}  // namespace plait::optim
