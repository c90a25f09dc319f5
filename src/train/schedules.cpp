#include <numbers>

#include "core/variable.hpp"
#include "ops/support.hpp"
#include "plait/optim.hpp"
#include "train/scalar_state.hpp"

namespace plait::optim {
namespace {

LRScheduler::Formula stairs(std::int64_t step_size, double gamma) {
  if (step_size < 1 || !(gamma >= 0))
    fail("a schedule cannot multiply the rate by {} every {} steps", gamma, step_size);
  return [=](const Tensor& initial_lr, const Tensor& count) {
    return initial_lr * pow(gamma, floor_divide(count, step_size));
  };
}

LRScheduler::Formula cosine(std::int64_t t_max, double eta_min) {
  if (t_max < 1 || !(eta_min >= 0))
    fail("a schedule cannot anneal the rate to {} in {} steps", eta_min, t_max);
  return [=](const Tensor& initial_lr, const Tensor& count) {
    return eta_min + (initial_lr - eta_min) * (1 + cos(count * std::numbers::pi / t_max)) / 2;
  };
}

}  // namespace

LRScheduler::LRScheduler(Optimizer optimizer, Formula formula)
    : optimizer_(std::move(optimizer)), formula_(std::move(formula)) {
  if (optimizer_.parameters().empty())
    fail("a schedule needs an optimiser with parameters; in a graph, give `lr` as a node");
  const TensorOptions options{DType::float64, optimizer_.parameters().front().device()};
  initial_lr_ = variable(full(Shape{}, optimizer_.lr(), options));
  count_ = variable(zeros(Shape{}, options));
  update_optimizer();
}

void LRScheduler::update_optimizer() const {
  optimizer_.set_lr(formula_(computable(initial_lr_), computable(count_)));
}

void LRScheduler::step() const {
  for (const Tensor& cell : {initial_lr_, count_})
    move_variable(cell, optimizer_.parameters().front().device());
  count_.assign(computable(count_) + 1);
  update_optimizer();
}

TensorMap LRScheduler::state_dict() const {
  return {{"initial_lr", snapshot(initial_lr_)}, {"count", snapshot(count_)}};
}

void LRScheduler::load_state_dict(const TensorMap& state) const {
  load_scalars("a schedule", {{"initial_lr", initial_lr_}, {"count", count_}}, state);
  update_optimizer();
}

StepLR::StepLR(Optimizer optimizer, std::int64_t step_size, double gamma)
    : LRScheduler(std::move(optimizer), stairs(step_size, gamma)) {}
ExponentialLR::ExponentialLR(Optimizer optimizer, double gamma)
    : LRScheduler(std::move(optimizer), stairs(1, gamma)) {}
CosineAnnealingLR::CosineAnnealingLR(Optimizer optimizer, std::int64_t t_max, double eta_min)
    : LRScheduler(std::move(optimizer), cosine(t_max, eta_min)) {}

}  // namespace plait::optim
