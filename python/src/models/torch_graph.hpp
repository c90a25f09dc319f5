#pragma once

#include "binding.hpp"

namespace plait::python {

void bind_torch_graph(nb::module_& m);

}  // namespace plait::python
