#pragma once

#include "binding.hpp"
#include "plait/model.hpp"

namespace plait::python {

/// The inputs of a call, in the model's order.
Tensors gather_inputs(const Model& model, const nb::args& args, const nb::kwargs& named);

void bind_generation(nb::module_& m);
void bind_quantizer(nb::module_& m);
void bind_tokenizer(nb::module_& m);

}  // namespace plait::python
