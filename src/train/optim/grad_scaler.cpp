#include "core/graph/dag.hpp"
#include "core/tensor/in_place.hpp"
#include "core/tensor/variable.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/optim.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/parallel/averager.hpp"

namespace plait::optim {

struct GradScaler::State {
  GradScalerOptions options;
  Tensor scale;
  /// The steps since the scale last changed.
  Tensor good_steps;
  /// An optimiser whose gradients have been unscaled.
  struct Unscaled {
    const Optimizer::State* optimizer;
    Tensor is_finite;
    bool has_stepped = false;
  };
  /// The optimisers unscaled since the last update().
  std::vector<Unscaled> unscaled{};

  Unscaled* find(const Optimizer& optimizer) {
    const auto found = std::ranges::find(unscaled, &optimizer.state(), &Unscaled::optimizer);
    return found == unscaled.end() ? nullptr : &*found;
  }
};

GradScaler::GradScaler(const GradScalerOptions& options) {
  if (!(options.init_scale > 0 && options.growth_factor > 1 && options.backoff_factor > 0 &&
        options.backoff_factor < 1 && options.growth_interval > 0)) {
    fail("GradScaler: it cannot start from {}, back off by {} and grow by {} every {} steps",
         options.init_scale, options.backoff_factor, options.growth_factor,
         options.growth_interval);
  }
  const UntracedScope now;
  state_ = std::make_shared<State>(State{options, variable(full(Shape{}, options.init_scale)),
                                         variable(zeros(Shape{}, {DType::int32}))});
}

Tensor GradScaler::scale(const Tensor& loss) const {
  {
    const UntracedScope now;
    for (const Tensor& cell : {state_->scale, state_->good_steps})
      move_variable(cell, loss.device());
  }
  return widened(loss) * state_->scale;
}

void GradScaler::unscale(const Optimizer& optimizer) const {
  if (optimizer.parameters().empty()) fail("unscale: the optimiser was given no parameters");
  if (state_->find(optimizer) != nullptr)
    fail("unscale: these gradients have been unscaled already since the last update()");
  const NoGrad no_grad;
  average_gradients(optimizer.parameters());
  const Tensor factor = reciprocal(state_->scale);
  // Zero times an infinity is NaN, and NaN survives any sum.
  Tensor total = zeros_like(factor);
  for (const Tensor& x : optimizer.parameters()) {
    if (!x.grad().defined()) continue;
    const Tensor gradient = widened(x.grad()) * factor.to(x.device());
    total = total + astype(sum(gradient * 0), DType::float32).to(factor.device());
    x.set_grad(astype(gradient, x.dtype()));
  }
  accept_gradients(optimizer.parameters());
  state_->unscaled.push_back({&optimizer.state(), total == 0});
}

void GradScaler::step(const Optimizer& optimizer) const {
  if (state_->find(optimizer) == nullptr) unscale(optimizer);
  State::Unscaled& unscaled = *state_->find(optimizer);
  // A second step would treat its new gradients as already unscaled.
  if (std::exchange(unscaled.has_stepped, true))
    fail("step: this optimiser has taken a step already since the scaler's last update()");
  optimizer.state().step({.wanted = unscaled.is_finite});
}

void GradScaler::update() const {
  const auto unscaled = std::exchange(state_->unscaled, {});
  if (unscaled.empty()) fail("update: no optimiser has taken a step() since the last one");
  const NoGrad no_grad;
  Tensor is_finite = unscaled.front().is_finite;
  for (const auto& each : unscaled) is_finite = logical_and(is_finite, each.is_finite);
  const GradScalerOptions& options = state_->options;
  const Tensor scale = read(state_->scale);
  const Tensor good_steps = where(is_finite, state_->good_steps + 1, 0);
  const Tensor is_due = good_steps >= options.growth_interval;
  const Tensor grown = scale * options.growth_factor;
  state_->scale.assign(where(is_finite, where(logical_and(is_due, isfinite(grown)), grown, scale),
                             scale * options.backoff_factor));
  state_->good_steps.assign(where(is_due, 0, good_steps));
}

double GradScaler::get_scale() const {
  return read_data(state_->scale, "get_scale").item<double>();
}

TensorMap GradScaler::state_dict() const {
  return {{"scale", state_entry("scale", state_->scale)},
          {"good_steps", state_entry("good_steps", state_->good_steps)}};
}

void GradScaler::load_state_dict(const TensorMap& state) const {
  load_scalars("a scaler", {{"scale", state_->scale}, {"good_steps", state_->good_steps}}, state);
}

}  // namespace plait::optim
