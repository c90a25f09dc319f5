// Binds TorchGraph, with which plait/_aot runs the graphs of torch.compile.
#include "models/torch_graph.hpp"

#include "plait/detail/torch_graph.hpp"

namespace plait::python {
namespace {

using detail::TorchGraph;
using Arrays = nb::typed<nb::list, nb::any>;

Tensors borrow_all(const Arrays& arrays) {
  Tensors tensors;
  for (const nb::handle array : arrays) tensors.push_back(borrow_tensor(array));
  return tensors;
}

}  // namespace

void bind_torch_graph(nb::module_& m) {
  m.def(
      "_has_torch_rule", [](const std::string& op) { return detail::has_torch_rule(op); }, "op"_a);
  nb::class_<TorchGraph>(m, "_TorchGraph")
      .def(
          "__init__",
          [](TorchGraph* self, const std::string& json, const Arrays& frozen, Arg<Device> name) {
            const Tensors weights = borrow_all(frozen);
            const Device device = name.get();
            without_gil([&] { new (self) TorchGraph(json, weights, device); });
          },
          "json"_a, "frozen"_a, "device"_a)
      .def(
          "__call__",
          [](const TorchGraph& graph, const Arrays& arrays) {
            const Tensors inputs = borrow_all(arrays);
            return without_gil([&] { return graph(inputs); });
          },
          "inputs"_a);
}

}  // namespace plait::python
