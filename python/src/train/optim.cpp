// The classes and functions of plait/optim.hpp.
#include "plait/optim.hpp"

#include <nanobind/stl/pair.h>

#include "models/graph.hpp"

namespace plait::python {
namespace {

using optim::LRScheduler;
using optim::Optimizer;

/// Any iterable of tensors, as PyTorch takes.
using Parameters = nb::typed<nb::iterable, Tensor>;

Tensors listed(const Parameters& parameters) {
  return nb::isinstance<Tensor>(parameters) ? Tensors{nb::cast<Tensor>(parameters)}
                                            : Conversion<Tensors>::from(nb::list(parameters));
}

/// Rejects an empty list, which C++ would read as all variables.
Tensors listed(const std::optional<Parameters>& var_list) {
  Tensors variables = var_list ? listed(*var_list) : Tensors();
  if (var_list && variables.empty()) throw Error("minimize: var_list is empty");
  return variables;
}

double rate(const auto& options) { return options.lr.number().value_or(0).template as<double>(); }

/// `Fields` are the types of the members of `Options` after the learning rate. `settings` are the
/// names and defaults of all members.
template <class Class, class Options, class... Fields>
void bind_optimizer(nb::module_& m, const char* name, const auto&... settings) {
  nb::class_<Class, Optimizer>(m, name).def(
      "__init__",
      [](Class* self, const std::optional<Parameters>& parameters, Arg<TensorLike> lr,
         Fields... fields) {
        new (self) Class(parameters ? optim::Parameters(listed(*parameters)) : std::nullopt,
                         Options{lr.get(), fields...});
      },
      "params"_a = nb::none(), settings...);
}

template <class Class, class Options>
void bind_adam(nb::module_& m, const char* name) {
  const Options usual;
  bind_optimizer<Class, Options, std::pair<double, double>, double, double, bool>(
      m, name, "lr"_a = rate(usual), "betas"_a = usual.betas, "eps"_a = usual.eps,
      "weight_decay"_a = usual.weight_decay, "amsgrad"_a = usual.amsgrad);
}

void bind_optimizers(nb::module_& m) {
  const optim::SGDOptions sgd;
  bind_optimizer<optim::SGD, optim::SGDOptions, double, double, double, bool>(
      m, "SGD", "lr"_a = rate(sgd), "momentum"_a = sgd.momentum, "dampening"_a = sgd.dampening,
      "weight_decay"_a = sgd.weight_decay, "nesterov"_a = sgd.nesterov);
  bind_adam<optim::Adam, optim::AdamOptions>(m, "Adam");
  bind_adam<optim::AdamW, optim::AdamWOptions>(m, "AdamW");
  const optim::AdagradOptions adagrad;
  bind_optimizer<optim::Adagrad, optim::AdagradOptions, double, double, double, double>(
      m, "Adagrad", "lr"_a = rate(adagrad), "lr_decay"_a = adagrad.lr_decay,
      "weight_decay"_a = adagrad.weight_decay,
      "initial_accumulator_value"_a = adagrad.initial_accumulator_value, "eps"_a = adagrad.eps);
  const optim::AdadeltaOptions adadelta;
  bind_optimizer<optim::Adadelta, optim::AdadeltaOptions, double, double, double>(
      m, "Adadelta", "lr"_a = rate(adadelta), "rho"_a = adadelta.rho, "eps"_a = adadelta.eps,
      "weight_decay"_a = adadelta.weight_decay);
  const optim::RMSpropOptions rms;
  bind_optimizer<optim::RMSprop, optim::RMSpropOptions, double, double, double, double, bool>(
      m, "RMSprop", "lr"_a = rate(rms), "alpha"_a = rms.alpha, "eps"_a = rms.eps,
      "weight_decay"_a = rms.weight_decay, "momentum"_a = rms.momentum,
      "centered"_a = rms.centered);
}

/// Binds the methods that optimisers, schedules and scalers have in common.
template <class Class>
nb::class_<Class> bind_stepper(nb::module_& m, const char* name, const char* about,
                               const auto&... step_arguments) {
  return nb::class_<Class>(m, name, about)
      .def("step", &Class::step, step_arguments..., nb::call_guard<nb::gil_scoped_release>())
      .def("state_dict", &Class::state_dict)
      .def("load_state_dict",
           wrap([](const Class& self, const TensorMap& state) { self.load_state_dict(state); }),
           "state"_a);
}

}  // namespace

void bind_optim(nb::module_& m) {
  using Name = std::optional<std::string>;
  using Pairs = nb::typed<nb::iterable, nb::typed<nb::tuple, std::optional<Tensor>, Tensor>>;
  bind_stepper<Optimizer>(m, "Optimizer", "Updates variables from their gradients.")
      .def(
          "minimize",
          [](const Optimizer& self, const Tensor& loss, const std::optional<Tensor>& global_step,
             const std::optional<Parameters>& var_list, const Name& name) {
            return self.minimize(
                loss, {listed(var_list), global_step.value_or(Tensor()), name.value_or("")});
          },
          "loss"_a, "global_step"_a = nb::none(), "var_list"_a = nb::none(), "name"_a = nb::none(),
          "A graph node that takes one step to reduce `loss`. Create the initializer afterwards.")
      .def(
          "compute_gradients",
          [](const Optimizer& self, const Tensor& loss, const std::optional<Parameters>& var_list) {
            nb::typed<nb::list, nb::typed<nb::tuple, nb::any, Tensor>> pairs;
            for (const auto& [gradient, variable] : self.compute_gradients(loss, listed(var_list)))
              pairs.append(nb::make_tuple(if_defined(gradient), interned(variable)));
            return pairs;
          },
          "loss"_a, "var_list"_a = nb::none(), "Pairs of a gradient, or None, and its variable.")
      .def(
          "apply_gradients",
          [](const Optimizer& self, const Pairs& pairs, const std::optional<Tensor>& global_step,
             const Name& name) {
            optim::Gradients gradients;
            for (const nb::handle pair : pairs) {
              const Tensors both = Conversion<Tensors>::from(pair);
              if (both.size() != 2) fail_type("a pair of a gradient and a variable", pair);
              gradients.emplace_back(both[0], both[1]);
            }
            return self.apply_gradients(gradients, global_step.value_or(Tensor()),
                                        name.value_or(""));
          },
          "grads_and_vars"_a, "global_step"_a = nb::none(), "name"_a = nb::none())
      .def("zero_grad", &Optimizer::zero_grad)
      .def("parameters", &Optimizer::parameters)
      .def_prop_ro("is_distributed", &Optimizer::is_distributed)
      .def_prop_rw("lr", &Optimizer::lr,
                   [](const Optimizer& self, Arg<TensorLike> lr) { self.set_lr(lr.get()); });
  bind_optimizers(m);

  bind_stepper<LRScheduler>(m, "LRScheduler", "Sets an optimiser's learning rate.");
  nb::class_<optim::StepLR, LRScheduler>(m, "StepLR")
      .def(nb::init<Optimizer, std::int64_t, double>(), "optimizer"_a, "step_size"_a,
           "gamma"_a = 0.1);
  nb::class_<optim::ExponentialLR, LRScheduler>(m, "ExponentialLR")
      .def(nb::init<Optimizer, double>(), "optimizer"_a, "gamma"_a);
  nb::class_<optim::CosineAnnealingLR, LRScheduler>(m, "CosineAnnealingLR")
      .def(nb::init<Optimizer, std::int64_t, double>(), "optimizer"_a, "T_max"_a,
           "eta_min"_a = 0.0);

  using optim::GradScaler;
  const optim::GradScalerOptions usual;
  bind_stepper<GradScaler>(m, "GradScaler",
                           "Scales the loss, so that small gradients do not underflow in float16.",
                           "optimizer"_a)
      .def(
          "__init__",
          [](GradScaler* self, double init_scale, double growth_factor, double backoff_factor,
             std::int64_t growth_interval) {
            new (self) GradScaler({init_scale, growth_factor, backoff_factor, growth_interval});
          },
          "init_scale"_a = usual.init_scale, "growth_factor"_a = usual.growth_factor,
          "backoff_factor"_a = usual.backoff_factor, "growth_interval"_a = usual.growth_interval)
      .def("scale", &GradScaler::scale, "loss"_a)
      .def("unscale", &GradScaler::unscale, "optimizer"_a)
      .def("update", &GradScaler::update)
      .def("get_scale", &GradScaler::get_scale);

  m.def(
      "clip_grad_norm",
      [](const Parameters& parameters, double max_norm, double norm_type) {
        return optim::clip_grad_norm(listed(parameters), max_norm, norm_type);
      },
      "parameters"_a, "max_norm"_a, "norm_type"_a = 2.0,
      "Scales the gradients to a total norm of at most `max_norm`, and returns the original norm.");
  m.def(
      "clip_grad_value",
      [](const Parameters& parameters, double clip_value) {
        optim::clip_grad_value(listed(parameters), clip_value);
      },
      "parameters"_a, "clip_value"_a);
}

}  // namespace plait::python
