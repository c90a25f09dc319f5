// What the files that bind layers share.
#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <memory>

#include "enums.hpp"
#include "plait/nn.hpp"

namespace plait::python {

using nn::Module;
using ModulePointer = std::shared_ptr<Module>;

/// A module that is to be called from C++, where its forward() may be written in Python.
ModulePointer adopt(nb::handle value);

/// Binds the class that `make` returns, with `make` as its constructor.
template <class Base = Module, class Layer, class... Args, class... Named>
auto def_layer(nb::module_& m, const std::string& name, Layer (*make)(Args...),
               const Named&... named) {
  return nb::class_<Layer, Base>(m, name.c_str())
      .def(
          "__init__",
          [make](Layer* self, Parameter<Args>... args) {
            new (self) Layer(make(convert(std::forward<Parameter<Args>>(args))...));
          },
          named...);
}

/// For def_layer(), where the C++ constructor takes the arguments as they are.
template <class Layer, class... Args>
Layer construct(Args... args) {
  return Layer(args...);
}

/// Exposes a layer's tensors, with None for those that an option turned off.
template <class Layer, class Base>
void def_members(
    nb::class_<Layer, Base> layer,
    std::initializer_list<std::pair<const char*, std::type_identity_t<Tensor Layer::*>>> members) {
  for (const auto& [name, pointer] : members) {
    layer.def_prop_rw(
        name, [member = pointer](const Layer& self) { return if_defined(self.*member); },
        [member = pointer](Layer& self, const Tensor& value) { self.*member = value; },
        nb::for_getter(nb::sig(
            (std::string("def ") + name + "(self) -> plait._core.Tensor | typing.Any").c_str())));
  }
}

/// Calls `bind<1>("1d")`, and so on up to three spatial axes.
template <class Bind>
void for_each_rank(const Bind& bind) {
  bind.template operator()<1>(std::string("1d"));
  bind.template operator()<2>(std::string("2d"));
  bind.template operator()<3>(std::string("3d"));
}

}  // namespace plait::python
