#include "core/inplace.hpp"

#include "plait/autograd.hpp"
#include "plait/graph.hpp"

namespace plait::python {

nb::object write_in_place(nb::handle x, const Tensor& result) {
  nb::object returned = nb::cast(result);
  if (!nb::isinstance<Tensor>(x)) {
    // An array argument was copied into a tensor, so the result has to be written back to it.
    if (nb::hasattr(x, "__dlpack__")) {
      const nb::module_ numpy = nb::module_::import_("numpy");
      numpy.attr("copyto")(numpy.attr("from_dlpack")(x), copy_to_numpy(result));
    }
    return returned;
  }
  auto& target = nb::cast<Tensor&>(x);
  // Never rebind a graph node, since it may be fed or fetched.
  if (is_node(target)) return returned;
  if (target.is_variable() && target.requires_grad() && is_grad_enabled())
    throw Error(
        "inplace=True: a variable that requires a gradient can only be written under no_grad");
  if (result.dtype() != target.dtype()) {
    throw Error("inplace=True: a tensor of " + std::string(to_string(target.dtype())) +
                " cannot hold a result of " + std::string(to_string(result.dtype())));
  }
  update(target, result);
  return nb::borrow(x);
}

}  // namespace plait::python
