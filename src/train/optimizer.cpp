// What all optimisers share: their state, and the walk over the parameters.
#include <algorithm>
#include <charconv>
#include <map>
#include <unordered_set>

#include "core/graph.hpp"
#include "core/variable.hpp"
#include "ops/scalar_row.hpp"
#include "plait/autograd.hpp"
#include "plait/optim.hpp"

namespace plait::optim {
namespace {

void check_rate(double lr) {
  if (!(lr >= 0)) fail("the learning rate cannot be {}", lr);
}

/// A new variable, which is filled now even if a function is being traced.
Tensor filled(const Shape& shape, double value, DType dtype, Device device) {
  const UntracedScope now;
  return variable(full(shape, value, {dtype, device}));
}

DType working_dtype(const Tensor& parameter) {
  return is_half(parameter.dtype()) ? DType::float32 : parameter.dtype();
}

}  // namespace

struct Optimizer::State {
  struct Slot {
    Tensor cell;
    double initial;
  };

  Tensors parameters;
  Rule rule;
  /// Both are float64. The steps of all parameters form one vector, so that whatever follows from
  /// them takes one small kernel, and not one for each parameter.
  Tensor lr;
  Tensor steps;
  std::vector<std::map<std::string, Slot, std::less<>>> slots;

  /// A model may be moved after its optimiser was made.
  void follow_parameters() const {
    const UntracedScope now;
    for (const Tensor& cell : {lr, steps}) move_variable(cell, parameters.front().device());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      for (const auto& [name, slot] : slots[i]) move_variable(slot.cell, parameters[i].device());
    }
  }

  const Tensor& slot(std::size_t index, std::string_view name, double initial) {
    const Tensor& parameter = parameters[index];
    const auto [entry, is_new] = slots[index].try_emplace(std::string(name));
    if (is_new)
      entry->second = {
          filled(parameter.shape(), initial, working_dtype(parameter), parameter.device()),
          initial};
    return entry->second.cell;
  }
};

Tensor Optimizer::Step::slot(std::string_view name, double initial) const {
  return state_.slot(index_, name, initial);
}

Tensor Optimizer::Step::gathered(double decay) const {
  const Tensor all = astype(1 - pow(decay, counts_), value.dtype());
  return reshape(slice(all, index_, index_ + 1), {}).to(value.device());
}

Optimizer::Optimizer(Tensors parameters, double lr, Rule rule) {
  check_rate(lr);
  if (parameters.empty()) fail("the optimiser was given no parameters");
  std::unordered_set<const Node*> seen;
  for (const Tensor& x : parameters) {
    if (!x.is_variable() || !is_floating(x.dtype())) {
      fail(
          "the optimiser's parameter {} is not a variable of floats; make it with parameter() or "
          "requires_grad",
          seen.size());
    }
    if (!seen.insert(&x.node()).second)
      fail("the optimiser's parameter {} is given twice", seen.size());
  }
  const Device device = parameters.front().device();
  const std::int64_t count = std::ssize(parameters);
  state_ = std::make_shared<State>(State{std::move(parameters),
                                         std::move(rule),
                                         filled({}, lr, DType::float64, device),
                                         filled({count}, 0, DType::float64, device),
                                         {}});
  state_->slots.resize(count);
}

void Optimizer::step() const {
  const NoGrad no_grad;
  State& state = *state_;
  state.follow_parameters();
  std::vector<double> stepping;
  for (const Tensor& parameter : state.parameters)
    stepping.push_back(parameter.grad().defined() ? 1 : 0);
  state.steps.assign(state.steps +
                     tensor(stepping, state.steps.shape(), {.device = state.steps.device()}));

  for (std::size_t i = 0; i < stepping.size(); ++i) {
    if (stepping[i] == 0) continue;
    const Tensor& parameter = state.parameters[i];
    const DType dtype = working_dtype(parameter);
    // The readings are gone by the time of the assignment, which can then write in place.
    parameter.assign([&] {
      Step step(state, i, state.steps);
      step.value = astype(parameter, dtype);
      step.gradient = astype(parameter.grad(), dtype);
      step.lr = astype(state.lr, dtype).to(parameter.device());
      step.count = reshape(slice(astype(state.steps, dtype), i, i + 1), {}).to(parameter.device());
      return state.rule(step);
    }());
  }
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : state_->parameters) parameter.set_grad({});
}

const Tensors& Optimizer::parameters() const { return state_->parameters; }

double Optimizer::lr() const { return read_data(state_->lr, "lr").item<double>(); }

void Optimizer::set_lr(const TensorLike& lr) const {
  if (lr.number()) check_rate(lr.number()->as<double>());
  state_->follow_parameters();
  state_->lr.assign(as_tensor(lr, DType::float64));
}

TensorMap Optimizer::state_dict() const {
  TensorMap state{{"lr", snapshot(state_->lr)}, {"steps", snapshot(state_->steps)}};
  for (std::size_t i = 0; i < state_->slots.size(); ++i) {
    for (const auto& [name, slot] : state_->slots[i])
      state.emplace(fmt::format("{}.{}", i, name), snapshot(slot.cell));
  }
  return state;
}

void Optimizer::load_state_dict(const TensorMap& state) const {
  // A dry run of the rule on a stand-in tells which slots this optimiser has.
  const Optimizer twin({parameter(zeros(1, {.device = Device()}))}, 0, state_->rule);
  twin.parameters()[0].set_grad(twin.parameters()[0]);
  twin.step();
  const auto& known = twin.state_->slots[0];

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
  state_->steps.assign(state.at("steps"));
  // Slots are reset and not dropped, since a compiled step may hold them.
  for (const auto& slots : state_->slots) {
    for (const auto& [name, slot] : slots) slot.cell.assign(full_like(slot.cell, slot.initial));
  }
  for (const auto& [index, name, value] : found)
    state_->slot(index, name, known.at(name).initial).assign(value);
}

}  // namespace plait::optim
