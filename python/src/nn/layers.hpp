// What the files that bind layers share.
#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <memory>

#include "nn/options.hpp"
#include "plait/nn.hpp"

namespace plait::python {

using nn::Module;
using ModulePointer = std::shared_ptr<Module>;

/// Prepares a module to be called from C++, even if its forward() is written in Python.
ModulePointer adopt(nb::handle value);

/// Keeps the Python objects of children that C++ created alive, so that attributes set on them are
/// not lost.
void keep_children(nb::handle self, const Module& module);

/// Binds the class that `make` returns, with `make` as its constructor.
template <class Base = Module, class Layer, class... Args, class... Named>
auto def_layer(nb::module_& m, const std::string& name, Layer (*make)(Args...),
               const Named&... named) {
  return nb::class_<Layer, Base>(m, name.c_str())
      .def(
          "__init__",
          [make](nb::pointer_and_handle<Layer> self, Parameter<Args>... args) {
            new (self.p) Layer(make(convert(std::forward<Parameter<Args>>(args))...));
            keep_children(self.h, *self.p);
          },
          named...);
}

/// A `make` function for def_layer() that passes its arguments straight to the C++ constructor.
template <class Layer, class... Args>
Layer construct(Args... args) {
  return Layer(args...);
}

/// Calls `bind<1>("1d")`, and so on up to three spatial axes.
template <class Bind>
void for_each_rank(const Bind& bind) {
  bind.template operator()<1>(std::string("1d"));
  bind.template operator()<2>(std::string("2d"));
  bind.template operator()<3>(std::string("3d"));
}

}  // namespace plait::python
