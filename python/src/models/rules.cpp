// User-defined importer rules. plait/_rules.py owns the Python functions, since the library's rule
// tables outlive the interpreter.
#include "plait/rules.hpp"

#include <nanobind/stl/variant.h>

#include "binding.hpp"

namespace plait::python {
namespace {

using Registration = void (*)(std::string_view, ImportRule, const RuleOptions&);

void bind_registration(nb::module_& m, const char* name, Registration registration) {
  m.def(
      name,
      [registration](const std::string& op, std::optional<std::size_t> number, bool needs_shapes,
                     const std::vector<Arg<DType>>& dtypes) {
        const auto rule = [number = number.value_or(0)](const SourceNode& node) {
          const nb::gil_scoped_acquire locked;
          return Conversion<Tensors>::from(
              nb::module_::import_("plait._rules").attr("call")(number, node));
        };
        registration(op, number ? ImportRule(rule) : nullptr,
                     {needs_shapes, {dtypes.begin(), dtypes.end()}});
      },
      "op"_a, "number"_a.none(), "needs_shapes"_a, "dtypes"_a);
}

}  // namespace

void bind_rules(nb::module_& m) {
  nb::class_<SourceNode>(m, "SourceNode", "A node of a model's file, as a rule sees it.")
      .def_ro("op", &SourceNode::op)
      .def_ro("version", &SourceNode::version, "The version of the op's operator set.")
      .def_prop_ro(
          "inputs",
          [](const SourceNode& node) {
            nb::typed<nb::list, nb::any> inputs;
            for (const Tensor& x : node.inputs) inputs.append(if_defined(x));
            return inputs;
          },
          "Tensors, with None for one that is left out.")
      .def_prop_ro(
          "attributes", [](const SourceNode& node) { return node.attributes; },
          nb::sig("def attributes(self) -> dict[str, typing.Any]"))
      .def_ro("output_count", &SourceNode::output_count)
      .def_ro("weights", &SourceNode::weights, "The weights of a Keras layer.")
      .def_ro("weight_names", &SourceNode::weight_names);
  m.def("onnx_ops", &onnx_ops, "The built-in ONNX ops, each with the names of its attributes.");
  bind_registration(m, "_register_onnx_rule", register_onnx_rule);
  bind_registration(m, "_register_torch_rule", register_torch_rule);
  bind_registration(m, "_register_keras_rule", register_keras_rule);
  bind_registration(m, "_register_tensorflow_rule", register_tensorflow_rule);
}

}  // namespace plait::python
