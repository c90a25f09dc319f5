// What all optimisers share: their state, and the loop over the parameters.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "core/tensor/in_place.hpp"
#include "core/tensor/variable.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "plait/autograd.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/optim/regularization.hpp"
#include "train/parallel/averager.hpp"

namespace plait::optim {
namespace {

/// A new variable, which is filled now even if a function is being traced.
Tensor filled(const Shape& shape, double value, DType dtype, Device device) {
  const UntracedScope now;
  return variable(full(shape, value, {dtype, device}));
}

}  // namespace

void Optimizer::State::follow_parameters() const {
  if (parameters.empty()) return;
  const UntracedScope now;
  for (const Tensor& cell : {lr, steps}) move_variable(cell, parameters.front().device());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    for (const auto& [name, slot] : slots[i]) move_variable(slot.cell, parameters[i].device());
  }
}

void Optimizer::State::assign_lr(const Tensor& value) const {
  follow_parameters();
  lr.assign(value);
}

const Tensor& Optimizer::State::slot(std::size_t index, std::string_view name, double initial) {
  const Tensor& parameter = parameters[index];
  const auto [entry, is_new] = slots[index].try_emplace(std::string(name));
  if (is_new) {
    entry->second = {
        filled(parameter.shape(), initial, working_dtype(parameter), parameter.device()), initial};
  }
  return entry->second.cell;
}

Tensor Optimizer::Step::slot(std::string_view name, double initial) const {
  return find_slot_(name, initial);
}

Tensor Optimizer::Step::gathered(double decay) const {
  // 1 - decay ** count, in a form that avoids cancellation in float32.
  const Tensor all = astype(-expm1(computable(counts_) * std::log(decay)), value.dtype());
  return reshape(slice(all, index_, index_ + 1), {}).to(value.device());
}

Optimizer::Optimizer(Parameters given, const TensorLike& lr, Rule rule)
    : state_(std::make_shared<State>()) {
  if (given && given->empty()) fail("the optimiser was given no parameters");
  const Tensors parameters = std::move(given).value_or(Tensors());
  std::unordered_set<const Node*> seen;
  for (const Tensor& x : parameters) {
    if (!(x.is_variable() || is_symbol(x)) || !is_floating(x.dtype())) {
      fail(
          "the optimiser's parameter {} is not a variable of floats; make it with parameter() or "
          "requires_grad",
          seen.size());
    }
    if (!seen.insert(&x.node()).second)
      fail("the optimiser's parameter {} is given twice", seen.size());
  }
  const Device device = parameters.empty() ? Device() : parameters.front().device();
  state_->parameters = parameters;
  state_->rule = std::move(rule);
  state_->lr = filled({}, 0, DType::float64, device);
  state_->steps = filled({std::ssize(parameters)}, 0, DType::float64, device);
  state_->slots.resize(parameters.size());
  if (!lr.number() && is_symbol(lr.tensor())) {
    state_->lr_node = lr.tensor();
  } else {
    const UntracedScope now;
    set_lr(lr.number() ? lr : lr.tensor().item<double>());
    state_->was_given_lr = false;
  }
}

void Optimizer::step() const { state_->step({}); }

void Optimizer::State::step(const StepOptions& options) {
  const NoGrad no_grad;
  const Tensor& wanted = options.wanted;
  if (parameters.empty()) fail("step: the optimiser was given no parameters");
  if (lr_node.defined() || recorder_of(parameters) != nullptr)
    fail("step: the optimiser holds nodes of a graph; use minimize() and a Session");
  if (Trace* trace = Trace::current()) {
    trace->assume([self = shared_from_this(), then = averager] { return self->averager == then; });
  }
  if (averager) averager->average();
  follow_parameters();
  const auto regularizes = [&](const Tensor& x) {
    return options.regularizes && is_regularized(x);
  };
  std::vector<double> stepping;
  for (const Tensor& parameter : parameters)
    stepping.push_back(parameter.grad().defined() || regularizes(parameter) ? 1 : 0);
  const Device home = steps.device();
  const auto or_else = [&](const Tensor& value, const Tensor& old) {
    return wanted.defined() ? where(wanted.to(old.device()), value, old) : value;
  };
  const Tensor taken = tensor(stepping, steps.shape(), {widest_float(home), home});
  steps.assign(or_else(computable(steps) + taken, computable(steps)));

  for (std::size_t i = 0; i < stepping.size(); ++i) {
    if (stepping[i] == 0) continue;
    const Tensor& parameter = parameters[i];
    const DType dtype = working_dtype(parameter);
    // The lambda releases all reads of the parameter before the assignment, which can then write in
    // place.
    parameter.assign([&] {
      std::vector<Update> restorable;
      const auto find_slot = [&](std::string_view name, double initial) {
        const Tensor& cell = slot(i, name, initial);
        const auto is_known = [&](const Update& x) { return same_node(x.variable, cell); };
        if (wanted.defined() && std::ranges::none_of(restorable, is_known))
          restorable.push_back({cell, read(cell)});
        return cell;
      };
      Step step(find_slot, i, steps);
      step.value = astype(parameter, dtype);
      step.gradient = astype(
          regularizes(parameter) ? regularized_gradient(parameter) : parameter.grad(), dtype);
      step.lr = astype(lr, dtype).to(parameter.device());
      step.count = reshape(slice(astype(steps, dtype), i, i + 1), {}).to(parameter.device());
      const Tensor value = constrained(parameter, rule(step));
      for (const auto& [cell, old] : restorable) cell.assign(or_else(cell, old));
      return or_else(value, step.value);
    }());
  }
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : state_->parameters) parameter.set_grad({});
}

const Tensors& Optimizer::parameters() const { return state_->parameters; }

double Optimizer::lr() const {
  return read_data(state_->lr_node.defined() ? state_->lr_node : state_->lr, "lr").item<double>();
}

void Optimizer::set_lr(const TensorLike& lr) const {
  if (state_->lr_node.defined()) fail("set_lr: the learning rate is a node of a graph");
  if (lr.number() && !(lr.number()->as<double>() >= 0))
    fail("the learning rate cannot be {}", lr.number()->as<double>());
  state_->assign_lr(as_tensor(lr, DType::float64));
  state_->was_given_lr = true;
}

bool Optimizer::is_distributed() const { return state_->averager != nullptr; }

TensorMap Optimizer::state_dict() const {
  TensorMap state{{"lr", state_entry("lr", state_->lr)},
                  {"steps", state_entry("steps", state_->steps)}};
  for (std::size_t i = 0; i < state_->slots.size(); ++i) {
    for (const auto& [name, slot] : state_->slots[i])
      state.emplace(fmt::format("{}.{}", i, name), state_entry(name, slot.cell));
  }
  return state;
}

void Optimizer::load_state_dict(const TensorMap& state) const {
  // A dry run of the rule on a dummy parameter reveals which slots this optimiser has.
  const Optimizer dummy({parameter(zeros(1, {.device = Device()}))}, 0, state_->rule);
  dummy.parameters()[0].set_grad(dummy.parameters()[0]);
  dummy.step();
  const auto& known = dummy.state_->slots[0];

  std::vector<std::tuple<std::size_t, std::string, Tensor>> found;
  for (const auto& [key, value] : state) {
    const bool own = key == "lr" || key == "steps";
    std::size_t index = state_->slots.size();
    const std::string_view rest(std::from_chars(key.data(), key.data() + key.size(), index).ptr);
    if (!own && (index >= state_->slots.size() || !rest.starts_with('.') ||
                 !known.contains(rest.substr(1)))) {
      fail("load_state_dict: this optimiser has no \"{}\"; was the state saved by another?", key);
    }
    const Shape& shape =
        (own ? (key == "lr" ? state_->lr : state_->steps) : state_->parameters[index]).shape();
    if (value.shape() != shape)
      fail("load_state_dict: \"{}\" is {} in the optimiser, but {} in the state", key,
           to_string(shape), to_string(value.shape()));
    if (!own) found.emplace_back(index, rest.substr(1), value);
  }
  if (!state.contains("lr") || !state.contains("steps"))
    fail("load_state_dict: the state lacks \"lr\" or \"steps\"");

  state_->lr.assign(state.at("lr"));
  state_->was_given_lr = true;
  state_->steps.assign(state.at("steps"));
  // Slots are reset rather than dropped, since a compiled step may refer to them.
  for (const auto& slots : state_->slots) {
    for (const auto& [name, slot] : slots) slot.cell.assign(full_like(slot.cell, slot.initial));
  }
  for (const auto& [index, name, value] : found)
    state_->slot(index, name, known.at(name).initial).assign(value);
}

void load_scalars(std::string_view owner, const TensorMap& variables, const TensorMap& state) {
  const auto fits = [](const auto& own, const auto& given) {
    return own.first == given.first && given.second.ndim() == 0;
  };
  if (!std::ranges::equal(variables, state, fits)) {
    fail("load_state_dict: the state of {} is the scalars \"{}\"", owner,
         fmt::join(std::views::keys(variables), "\" and \""));
  }
  for (const auto& [name, cell] : variables) cell.assign(state.at(name));
}

}  // namespace plait::optim
