// PyTorch's `inplace=True`, which updates its argument as `x += ...` does.
#pragma once

#include "binding.hpp"

namespace plait::python {

using TensorObject = nb::typed<nb::object, Tensor>;

/// Stores `result` in the object x, and returns the call's return value.
nb::object write_in_place(nb::handle x, const Tensor& result);

/// Binds an op of one tensor, with `inplace` as its last argument.
template <class... Args, class... Named>
void def_with_inplace(nb::module_& m, const char* name, Tensor (*op)(const Tensor&, Args...),
                      const Named&... named) {
  m.def(
      name,
      [op](Arg<Tensor> x, Args... args, bool inplace) -> TensorObject {
        const Tensor result = wrap(op)(x, args...);
        return inplace ? write_in_place(x.object, result) : nb::cast(result);
      },
      "x"_a, named..., "inplace"_a = false);
}

}  // namespace plait::python
