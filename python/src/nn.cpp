// nn.Module, which Python classes derive from, and the layers.
#include "plait/nn.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>

#include "binding.hpp"
#include "plait/models.hpp"

namespace plait::python {
namespace {

using nn::Module;
using ModulePointer = std::shared_ptr<Module>;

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
  return std::ranges::any_of(module.named_parameters(), is_under_name) ||
         std::ranges::any_of(module.named_buffers(), is_under_name);
}

/// A registered name stays registered, so the attribute must not drift away from it.
void check_replacement(nb::handle self, const std::string& name, Member replacement) {
  // A property of the user's is not asked, since it may depend on what is being set.
  const nb::object member = nb::getattr(self.type(), name.c_str(), nb::none());
  if (nb::isinstance(member, nb::builtins()["property"]) && nb::inst_python_derived(self)) return;
  const Member present = kind_of(nb::getattr(self, name.c_str(), nb::none()));
  if (present == Member::plain && replacement != Member::plain && nb::inst_ready(self) &&
      has_state(nb::cast<const Module&>(self), name)) {
    throw Error("\"" + name + "\" is built into this module; load_state_dict() changes its values");
  }
  if (present == Member::plain || present == replacement) return;
  throw Error("\"" + name + "\" can only be replaced by another " +
              (present == Member::module ? "module" : "variable; assign() changes its value"));
}

void set_attribute(nb::handle self, const std::string& name, nb::handle value) {
  const Member kind = kind_of(value);
  check_replacement(self, name, kind);
  if (kind != Member::plain && !nb::inst_ready(self)) {
    throw Error("call super().__init__() before setting \"" + name + "\"");
  }
  if (kind == Member::module) {
    nb::cast<Module&>(self).register_module(name, nb::cast<ModulePointer>(value));
  } else if (kind == Member::variable) {
    auto& module = nb::cast<Module&>(self);
    const auto variable = nb::cast<Tensor>(value);
    const auto has_name = [&](const auto& entry) { return entry.first == name; };
    // A frozen parameter is still a parameter.
    if (variable.requires_grad() || std::ranges::any_of(module.named_parameters(), has_name)) {
      module.register_parameter(name, variable);
    } else {
      module.register_buffer(name, variable);
    }
  }
  store(self, name, value);
}

auto registering(Tensor (Module::*method)(const std::string&, const Tensor&)) {
  return [method](nb::pointer_and_handle<Module> self, const std::string& name, Arg<Tensor> value) {
    Tensor variable = (self.p->*method)(name, value.get());
    store(self.h, name, nb::cast(variable));
    return variable;
  };
}

void bind_module(nb::module_& m) {
  nb::class_<nn::IncompatibleKeys>(m, "IncompatibleKeys")
      .def_ro("missing_keys", &nn::IncompatibleKeys::missing_keys)
      .def_ro("unexpected_keys", &nn::IncompatibleKeys::unexpected_keys);

  nb::class_<Module>(m, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
                     "A function with named state. Attributes that hold a variable or a module "
                     "register themselves.")
      .def(nb::init<>())
      .def("forward", wrap([](const Module& self, const Tensor& x) { return self.forward(x); }),
           "x"_a,
           nb::sig("def forward(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def(
          "__call__",
          [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
            const nn::LayerScope scope(nb::cast<const Module&>(self),
                                       nb::cast<std::string>(self.type().attr("__name__")));
            return self.attr("forward")(*args, **kwargs);
          },
          nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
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
      .def("named_parameters", &Module::named_parameters)
      .def("named_buffers", &Module::named_buffers)
      .def("parameters", &Module::parameters)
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
            return self.h;
          },
          "mode"_a = true, nb::sig("def train(self, mode: bool = True) -> typing.Self"))
      .def(
          "eval", [](nb::handle self) { return self.attr("train")(false); },
          nb::sig("def eval(self) -> typing.Self"))
      .def_prop_ro("training", &Module::training);
}

/// Exposes a layer's tensors, with None for those that an option turned off.
template <class Layer>
void bind_members(nb::class_<Layer, Module>& layer,
                  std::initializer_list<std::pair<const char*, Tensor Layer::*>> members) {
  for (const auto& [name, pointer] : members) {
    layer.def_prop_rw(
        name, [member = pointer](const Layer& self) { return if_defined(self.*member); },
        [member = pointer](Layer& self, const Tensor& value) { self.*member = value; },
        nb::for_getter(nb::sig(
            (std::string("def ") + name + "(self) -> plait._core.Tensor | typing.Any").c_str())));
  }
}

void bind_weighted_layers(nb::module_& m) {
  using nn::BatchNorm2d, nn::Conv2d, nn::Linear;
  nb::class_<Linear, Module> linear(m, "Linear");
  linear.def(
      "__init__",
      [](Linear* self, std::int64_t in, std::int64_t out, bool bias) {
        new (self) Linear(in, out, {bias});
      },
      "in_features"_a, "out_features"_a, "bias"_a = true);
  bind_members(linear, {{"weight", &Linear::weight}, {"bias", &Linear::bias}});

  nb::class_<Conv2d, Module> conv(m, "Conv2d");
  conv.def(
      "__init__",
      [](Conv2d* self, std::int64_t in, std::int64_t out, Arg<Ints> kernel_size, Arg<Ints> stride,
         Arg<Ints> padding, Arg<Ints> dilation, std::int64_t groups, bool bias,
         Arg<AutoPad> auto_pad) {
        new (self)
            Conv2d(in, out, kernel_size, {stride, padding, dilation, groups, bias, auto_pad});
      },
      "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "bias"_a = true, nb::kw_only(), "auto_pad"_a = "none");
  bind_members(conv, {{"weight", &Conv2d::weight}, {"bias", &Conv2d::bias}});

  nb::class_<BatchNorm2d, Module> norm(m, "BatchNorm2d");
  norm.def(
      "__init__",
      [](BatchNorm2d* self, std::int64_t features, double eps, double momentum, bool affine) {
        new (self) BatchNorm2d(features, {eps, momentum, affine});
      },
      "num_features"_a, "eps"_a = nn::BatchNorm2dOptions{}.eps,
      "momentum"_a = nn::BatchNorm2dOptions{}.momentum, "affine"_a = true);
  bind_members(norm, {{"weight", &BatchNorm2d::weight},
                      {"bias", &BatchNorm2d::bias},
                      {"running_mean", &BatchNorm2d::running_mean},
                      {"running_var", &BatchNorm2d::running_var},
                      {"num_batches_tracked", &BatchNorm2d::num_batches_tracked}});

  nb::class_<nn::ResNet, Module>(m, "ResNet")
      .def(
          "__init__",
          [](nn::ResNet* self, int depth, std::int64_t classes, std::int64_t channels) {
            new (self) nn::ResNet(depth, {classes, channels});
          },
          "depth"_a, nb::kw_only(), "num_classes"_a = nn::ResNetOptions{}.num_classes,
          "in_channels"_a = nn::ResNetOptions{}.in_channels)
      .def("forward_features",
           wrap([](const nn::ResNet& self, const Tensor& x) { return self.forward_features(x); }),
           "x"_a);
}

void bind_stateless_layers(nb::module_& m) {
  nb::class_<nn::MaxPool2d, Module>(m, "MaxPool2d")
      .def(
          "__init__",
          [](nn::MaxPool2d* self, Arg<Ints> kernel_size, Arg<Ints> stride, Arg<Ints> padding,
             Arg<Ints> dilation, bool ceil_mode, Arg<AutoPad> auto_pad) {
            new (self) nn::MaxPool2d(kernel_size, {.stride = stride,
                                                   .padding = padding,
                                                   .dilation = dilation,
                                                   .ceil_mode = ceil_mode,
                                                   .auto_pad = auto_pad});
          },
          "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
          nb::kw_only(), "ceil_mode"_a = false, "auto_pad"_a = "none");
  nb::class_<nn::AvgPool2d, Module>(m, "AvgPool2d")
      .def(
          "__init__",
          [](nn::AvgPool2d* self, Arg<Ints> kernel_size, Arg<Ints> stride, Arg<Ints> padding,
             bool ceil_mode, bool count_include_pad, Arg<Ints> dilation, Arg<AutoPad> auto_pad) {
            new (self) nn::AvgPool2d(
                kernel_size, {stride, padding, dilation, ceil_mode, count_include_pad, auto_pad});
          },
          "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
          "count_include_pad"_a = true, nb::kw_only(), "dilation"_a = 1, "auto_pad"_a = "none");
  nb::class_<nn::AdaptiveAvgPool2d, Module>(m, "AdaptiveAvgPool2d")
      .def(nb::init<Arg<Ints>>(), "output_size"_a);
  nb::class_<nn::ReLU, Module>(m, "ReLU").def(nb::init<>());
  nb::class_<nn::Flatten, Module>(m, "Flatten")
      .def(nb::init<int, int>(), "start_dim"_a = 1, "end_dim"_a = -1);
}

void bind_sequential(nb::module_& m) {
  using nn::Sequential;
  nb::class_<Sequential, Module>(m, "Sequential")
      .def(
          "__init__",
          [](Sequential* self, const nb::args& modules) {
            Sequential sequence;
            for (const nb::handle module : modules) {
              if (!nb::isinstance<Module>(module)) fail_type("a module", module);
              sequence.append(nb::cast<ModulePointer>(module));
            }
            new (self) Sequential(std::move(sequence));
          },
          nb::sig("def __init__(self, *modules: Module) -> None"))
      .def(
          "append", [](Sequential& self, const ModulePointer& module) { self.append(module); },
          "module"_a)
      .def("__len__", &Sequential::size)
      .def("__getitem__",
           [](const Sequential& self, std::int64_t index) {
             const auto size = static_cast<std::int64_t>(self.size());
             if (index >= size || index < -size) throw nb::index_error("no module has this index");
             return self[index];
           })
      // The modules are called through Python, where their forward() may be defined.
      .def(
          "forward",
          [](const Sequential& self, nb::object x) {
            for (std::size_t index = 0; index < self.size(); ++index) x = nb::cast(self[index])(x);
            return x;
          },
          "x"_a, nb::sig("def forward(self, x: typing.Any) -> typing.Any"));
}

}  // namespace

void bind_nn(nb::module_& m) {
  bind_module(m);
  bind_weighted_layers(m);
  bind_stateless_layers(m);
  bind_sequential(m);
}

}  // namespace plait::python
