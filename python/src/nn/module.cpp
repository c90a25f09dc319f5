// nn.Module, which Python classes derive from.
#include "nn/module.hpp"

#include <algorithm>

#include "plait/model.hpp"

namespace plait::python {
namespace {

/// Sets or, given no value, deletes an attribute as if Module had no __setattr__.
void store(nb::handle self, const std::string& name, nb::handle value) {
  if (PyObject_GenericSetAttr(self.ptr(), nb::cast(name).ptr(), value.ptr()) != 0) {
    throw nb::python_error();
  }
}

enum class Member : std::uint8_t { plain, variable, module };

Member kind_of(nb::handle value) {
  if (nb::isinstance<Module>(value)) return Member::module;
  const bool is_variable = nb::isinstance<Tensor>(value) && nb::cast<Tensor>(value).is_variable();
  return is_variable ? Member::variable : Member::plain;
}

/// Whether there is state of this name, or in a child of this name.
bool has_state(const Module& module, const std::string& name) {
  const auto is_under_name = [&](const auto& entry) {
    return entry.first == name || entry.first.starts_with(name + ".");
  };
  const bool recurse = module.find_child(name) != nullptr;
  return std::ranges::any_of(module.named_parameters(recurse), is_under_name) ||
         std::ranges::any_of(module.named_buffers(recurse), is_under_name);
}

/// Implements __getattr__: variables and children registered in C++ are looked up on demand.
nb::object find_attribute(nb::handle self, const std::string& name) {
  if (nb::inst_ready(self)) {
    const auto& module = nb::cast<const Module&>(self);
    if (const ModulePointer child = module.find_child(name)) {
      nb::object wrapper = nb::cast(child);
      store(self, name, wrapper);
      return wrapper;
    }
    if (const Tensor state = module.find_variable(name); state.defined()) return nb::cast(state);
  }
  // Python also calls __getattr__ when a property has failed, and that error is more informative.
  const nb::object found = nb::steal(PyObject_GenericGetAttr(self.ptr(), nb::cast(name).ptr()));
  if (!found.is_valid()) throw nb::python_error();
  return found;
}

/// A name cannot be unregistered, so its attribute must keep matching what is registered.
void check_replacement(nb::handle self, const std::string& name, Member replacement) {
  // Do not evaluate a user's property, since it may depend on the attribute being set.
  const nb::object member = nb::getattr(self.type(), name.c_str(), nb::none());
  if (nb::isinstance(member, nb::builtins()["property"]) && nb::inst_python_derived(self)) return;
  const Member present = kind_of(nb::getattr(self, name.c_str(), nb::none()));
  const bool is_attribute =
      !member.is_none() || nb::cast<nb::dict>(self.attr("__dict__")).contains(name.c_str());
  if (!is_attribute && replacement != Member::plain && nb::inst_ready(self) &&
      has_state(nb::cast<const Module&>(self), name)) {
    throw Error("\"" + name + "\" is built into this module; load_state_dict() changes its values");
  }
  if (present == Member::plain || present == replacement) return;
  throw Error("\"" + name + "\" can only be replaced by another " +
              (present == Member::module ? "module" : "variable; assign() changes its value"));
}

/// Whether `name` is a property that the binding defines. Those validate their own values.
bool is_built_in(nb::handle self, const std::string& name) {
  const nb::object member = nb::getattr(self.type(), name.c_str(), nb::none());
  return nb::isinstance(member, nb::builtins()["property"]) &&
         !PyFunction_Check(member.attr("fget").ptr());
}

auto registering(Tensor (Module::*method)(const std::string&, const Tensor&)) {
  return [method](nb::pointer_and_handle<Module> self, const std::string& name, Arg<Tensor> value) {
    Tensor variable = (self.p->*method)(name, value.get());
    store(self.h, name, nb::cast(variable));
    return variable;
  };
}

/// Depth first, and each module once.
void collect(const ModulePointer& module, const std::string& name, nn::NamedModules& found) {
  if (std::ranges::count(found, module, &nn::NamedModules::value_type::second) > 0) return;
  found.emplace_back(name, module);
  for (const auto& [key, child] : module->named_children())
    collect(child, name.empty() ? key : std::string(name).append(".").append(key), found);
}

nn::NamedModules named_modules(const ModulePointer& root) {
  nn::NamedModules found;
  collect(root, "", found);
  return found;
}

/// C++ sets the modes of descendants without calling a train() that is written in Python.
void call_train_overrides(const Module& parent, bool mode) {
  for (const auto& [name, child] : parent.named_children()) {
    const nb::object object = nb::find(*child);
    if (object.is_valid() && PyFunction_Check(object.type().attr("train").ptr())) {
      object.attr("train")(mode);
    } else {
      call_train_overrides(*child, mode);
    }
  }
}

/// Unlike train(), it leaves the descendants as they are.
void set_training(const ModulePointer& self, bool mode) {
  std::vector<std::pair<ModulePointer, bool>> modes;
  for (const auto& [name, each] : named_modules(self))
    modes.emplace_back(each, each == self ? mode : each->training());
  for (const auto& [each, its_mode] : modes) each->train(its_mode);
}

/// The class, the shapes of its own parameters, and its children.
std::string describe(const ModulePointer& module, const std::string& indent) {
  auto text = nb::cast<std::string>(nb::cast(module).type().attr("__name__"));
  // A Model has the parameters of all its layers, and summary() to show them.
  if (dynamic_cast<const Model*>(module.get()) == nullptr) {
    for (const auto& [name, parameter] : module->named_parameters(false))
      text += " " + name + to_string(parameter.shape());
  }
  for (const auto& [name, child] : module->named_children())
    text.append("\n  ").append(indent).append(name).append(": ").append(
        describe(child, indent + "  "));
  return text;
}

void bind_tree(nb::class_<Module>& module) {
  module.def("named_children", &Module::named_children)
      .def("children", [](const Module& self) { return unnamed(self.named_children()); })
      .def("named_modules", &named_modules)
      .def("modules", [](const ModulePointer& self) { return unnamed(named_modules(self)); })
      .def(
          "get_submodule",
          [](const Module& self, const std::string& target) { return self.get_submodule(target); },
          "target"_a)
      .def(
          "apply",
          [](const ModulePointer& self, const nb::callable& function) {
            for (const ModulePointer& each : unnamed(named_modules(self))) function(each);
            return self;
          },
          "fn"_a,
          nb::sig("def apply(self, fn: collections.abc.Callable[[Module], object]) -> typing.Self"))
      .def("__repr__", [](const ModulePointer& self) { return describe(self, ""); });
}

Tensor call_in_python(const Module& module, const Tensor& x) {
  const nb::gil_scoped_acquire gil;
  return Conversion<Tensor>::from(nb::find(module)(x));
}

}  // namespace

ModulePointer adopt(nb::handle value) {
  if (!nb::isinstance<Module>(value)) fail_type("a module", value);
  auto module = nb::cast<ModulePointer>(value);
  if (nb::inst_python_derived(value)) module->set_foreign_forward(call_in_python);
  return module;
}

void set_attribute(nb::handle self, const std::string& name, nb::handle value) {
  const Member kind = kind_of(value);
  if (is_built_in(self, name)) {
    store(self, name, value);
    if (kind == Member::plain) return;
  } else {
    check_replacement(self, name, kind);
  }
  if (kind != Member::plain && !nb::inst_ready(self)) {
    throw Error("call super().__init__() before setting \"" + name + "\"");
  }
  if (kind == Member::module) {
    nb::cast<Module&>(self).register_module(name, adopt(value));
  } else if (kind == Member::variable) {
    auto& module = nb::cast<Module&>(self);
    const auto variable = nb::cast<Tensor>(value);
    const auto has_name = [&](const auto& entry) { return entry.first == name; };
    // A frozen parameter is still a parameter.
    if (variable.requires_grad() || std::ranges::any_of(module.named_parameters(false), has_name)) {
      module.register_parameter(name, variable);
    } else {
      module.register_buffer(name, variable);
    }
  }
  store(self, name, value);
}

void bind_module(nb::module_& m) {
  nb::class_<nn::IncompatibleKeys>(m, "IncompatibleKeys")
      .def_ro("missing_keys", &nn::IncompatibleKeys::missing_keys)
      .def_ro("unexpected_keys", &nn::IncompatibleKeys::unexpected_keys);

  nb::class_<Module> module(
      m, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
      "A function with named state. Attributes that hold a variable or a module "
      "register themselves.");
  bind_tree(module);
  module.def(nb::init<>())
      .def("forward", wrap([](const Module& self, const Tensor& x) { return self.forward(x); }),
           "x"_a,
           nb::sig("def forward(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def(
          "__call__",
          [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
            Tensors inputs;
            for (const nb::handle x : args) {
              if (nb::isinstance<Tensor>(x)) inputs.push_back(nb::cast<Tensor>(x));
            }
            const nn::LayerScope scope(nb::cast<const Module&>(self),
                                       nb::cast<std::string>(self.type().attr("__name__")), inputs);
            return self.attr("forward")(*args, **kwargs);
          },
          nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def("_guard_trace", [](const Module& self) { const nn::LayerScope scope(self); })
      .def("__getattr__", &find_attribute,
           nb::sig("def __getattr__(self, name: str, /) -> typing.Any"))
      .def("__setattr__", &set_attribute, "name"_a, "value"_a.none())
      .def("__delattr__",
           [](nb::handle self, const std::string& name) {
             check_replacement(self, name, Member::plain);
             store(self, name, {});
           })
      .def("register_parameter", registering(&Module::register_parameter), "name"_a, "value"_a)
      .def("register_buffer", registering(&Module::register_buffer), "name"_a, "value"_a)
      .def(
          "register_module",
          [](nb::handle self, const std::string& name, const ModulePointer& module) {
            set_attribute(self, name, nb::cast(module));
            return module;
          },
          "name"_a, "module"_a)
      .def("named_parameters", &Module::named_parameters, nb::kw_only(), "recurse"_a = true)
      .def("named_buffers", &Module::named_buffers, nb::kw_only(), "recurse"_a = true)
      .def("parameters", &Module::parameters)
      .def("buffers", [](const Module& self) { return unnamed(self.named_buffers()); })
      .def(
          "requires_grad_",
          [](nb::pointer_and_handle<Module> self, bool requires_grad) {
            self.p->requires_grad_(requires_grad);
            return self.h;
          },
          "requires_grad"_a = true,
          nb::sig("def requires_grad_(self, requires_grad: bool = True) -> typing.Self"))
      .def("state_dict", &Module::state_dict)
      .def("load_state_dict", wrap([](Module& self, const TensorMap& state, bool strict) {
             return self.load_state_dict(state, strict);
           }),
           "state"_a, "strict"_a = true)
      .def("zero_grad", &Module::zero_grad)
      .def(
          "to",
          [](nb::pointer_and_handle<Module> self, Arg<Device> device) {
            without_gil([&, target = device.get()] { self.p->to(target); });
            return self.h;
          },
          "device"_a, nb::sig("def to(self, device: plait._core.Device | str) -> typing.Self"))
      .def(
          "train",
          [](nb::pointer_and_handle<Module> self, bool mode) {
            self.p->train(mode);
            call_train_overrides(*self.p, mode);
            return self.h;
          },
          "mode"_a = true, nb::sig("def train(self, mode: bool = True) -> typing.Self"))
      .def(
          "eval", [](nb::handle self) { return self.attr("train")(false); },
          nb::sig("def eval(self) -> typing.Self"))
      .def_prop_rw("training", &Module::training, &set_training);
  module.attr("add_module") = module.attr("register_module");
}

}  // namespace plait::python
