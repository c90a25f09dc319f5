// Graphs and their nodes. plait/_graph.py adds what takes nested values or a `with` block.
#include "models/graph.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "plait/elementwise.hpp"

namespace plait::python {
namespace {

using Name = std::optional<std::string>;
using OptionalDType = Arg<std::optional<DType>>;
using Nodes = nb::typed<nb::list, Tensor>;

Nodes interned_all(const Tensors& nodes) {
  Nodes list;
  for (const Tensor& x : nodes) list.append(interned(x));
  return list;
}

using NodeDict = nb::typed<nb::dict, nb::str, Tensor>;
NodeDict interned_by_name(const TensorMap& nodes) {
  NodeDict dict;
  for (const auto& [name, x] : nodes) dict[name.c_str()] = interned(x);
  return dict;
}

/// A graph node is passed through, and any other value is copied into a tensor.
Tensor operand(nb::handle value, const std::optional<DType>& dtype) {
  if (!nb::isinstance<Tensor>(value)) return copy_tensor(value, {dtype, Device()});
  const auto& x = nb::cast<const Tensor&>(value);
  return dtype ? astype(x, *dtype) : x;
}

/// Python's floats keep the precision of the variable.
TensorLike value_for(const Tensor& variable, nb::handle value) {
  if (const std::optional<Scalar> number = as_scalar(value)) return *number;
  return operand(value,
                 is_floating(variable.dtype()) ? std::optional(variable.dtype()) : std::nullopt);
}

void bind_graph_class(nb::module_& m) {
  nb::class_<Signature>(m, "Signature",
                        "A function of a SavedModel: its input and output nodes, by name.")
      .def_prop_ro("inputs", [](const Signature& self) { return interned_by_name(self.inputs); })
      .def_prop_ro("outputs", [](const Signature& self) { return interned_by_name(self.outputs); });

  nb::class_<Graph>(m, "Graph", "Nodes, with their names and collections.")
      .def(nb::init<>())
      .def(
          "as_default",
          [](nb::handle self) {
            return nb::module_::import_("plait._graph").attr("graph_scope")(self);
          },
          nb::sig("def as_default(self) -> contextlib.AbstractContextManager[Graph]"),
          "Makes this the default graph inside a `with` block.")
      .def(
          "get_tensor_by_name",
          [](const Graph& self, std::string_view name) {
            return interned(self.get_tensor_by_name(name));
          },
          "name"_a, "The node \"scope/x\", or as in TensorFlow \"scope/x:0\".")
      .def(
          "nodes", [](const Graph& self) { return interned_all(self.nodes()); },
          "All nodes, in the order of creation.")
      .def(
          "add_to_collection",
          [](const Graph& self, const std::string& key, nb::pointer_and_handle<Tensor> node) {
            self.add_to_collection(key, *node.p);
            interned(*node.p, node.h);
          },
          "key"_a, "node"_a)
      .def(
          "get_collection",
          [](const Graph& self, std::string_view key, const Name& scope) {
            return interned_all(self.get_collection(key, scope.value_or("")));
          },
          "key"_a, "scope"_a = nb::none(),
          "The nodes of that collection whose names start with `scope`.")
      .def_prop_ro("signatures", &Graph::signatures,
                   "The signatures of the SavedModel that the graph was loaded from.")
      .def(
          "save",
          [](const Graph& self, Arg<std::filesystem::path> path,
             const std::optional<std::vector<Arg<Tensor>>>& outputs,
             const std::optional<PinnedShapes>& shapes,
             const std::optional<nb::typed<nb::dict, nb::any, nb::any>>& values) {
            GraphSaveOptions options{.shapes = shapes_of(shapes)};
            for (const Arg<Tensor>& x : outputs.value_or(std::vector<Arg<Tensor>>()))
              options.outputs.push_back(node_of(self, x.object));
            for (const auto& [node, value] : values ? nb::dict(*values) : nb::dict())
              options.values[name_of(node_of(self, node))] = Conversion<Tensor>::from(value);
            without_gil([&, file = path.get()] { self.save(file, options); });
          },
          "path"_a, nb::kw_only(), "outputs"_a = nb::none(), "shapes"_a = nb::none(),
          "values"_a = nb::none(),
          "Writes .pb, .pbtxt, .graphml or .dot. A diagram shows `values` beside their nodes.")
      .def(
          "__eq__",
          [](const Graph& self, nb::handle other) {
            return nb::isinstance<Graph>(other) && self == nb::cast<Graph>(other);
          },
          "other"_a.none(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const Graph& self) { return reinterpret_cast<std::intptr_t>(&self.state()); });

  m.def("get_default_graph", &get_default_graph,
        "The graph that new placeholders, constants and variables are added to.");
  m.def("reset_default_graph", &reset_default_graph,
        "Replaces the global default graph with an empty one.");
  m.def(
      "load_graph",
      [](Arg<std::filesystem::path> path, const std::optional<std::vector<std::string>>& tags) {
        const LoadGraphOptions options{tags.value_or(std::vector<std::string>()), warn};
        return without_gil([&, file = path.get()] { return load_graph(file, options); });
      },
      "path"_a, nb::kw_only(), "tags"_a = nb::none(),
      "Reads TensorFlow's GraphDef or MetaGraphDef, or the folder of a SavedModel.");
}

void bind_sources(nb::module_& m) {
  m.def(
      "placeholder",
      [](Arg<DType> dtype, const std::optional<DynamicShape>& shape, const Name& name) {
        return interned(placeholder(dtype, shape_from(shape), name.value_or("")));
      },
      "dtype"_a, "shape"_a = nb::none(), "name"_a = nb::none(),
      "An input of the default graph. A size may be None. Without `shape`, any shape may be fed.");
  m.def(
      "placeholder_with_default",
      [](Arg<Tensor> fallback, const std::optional<DynamicShape>& shape, const Name& name) {
        return interned(placeholder_with_default(fallback, shape_from(shape), name.value_or("")));
      },
      "default"_a, "shape"_a = nb::none(), "name"_a = nb::none(),
      "An input that is `default` unless it is fed.");
  m.def(
      "constant",
      [](Arg<Tensor> value, OptionalDType dtype, const Name& name) {
        return interned(constant(operand(value.object, dtype.get()), name.value_or("")));
      },
      "value"_a, "dtype"_a = nb::none(), "name"_a = nb::none(),
      "A value as a graph node, so that ops on it run only in a Session.");
  const auto bind_random = [&](const char* name, auto draw, const auto& first, const auto& second) {
    m.def(name, wrap(draw), "shape"_a, first, second, "dtype"_a = "float32",
          "A node that draws new random numbers in each run.");
  };
  bind_random("random_uniform", &random_uniform, "low"_a = 0.0, "high"_a = 1.0);
  bind_random("random_normal", &random_normal, "mean"_a = 0.0, "std"_a = 1.0);
}

void bind_variables(nb::module_& m, nb::class_<Tensor>& tensor) {
  m.def(
      "Variable",
      [](Arg<Tensor> initial, OptionalDType dtype, const Name& name, bool trainable) {
        return interned(
            Variable(operand(initial.object, dtype.get()), {name.value_or(""), trainable}));
      },
      "initial_value"_a, "dtype"_a = nb::none(), "name"_a = nb::none(), "trainable"_a = true,
      "A node whose value each Session keeps. It has none until its initializer has run.");
  m.def(
      "_get_variable",
      [](const std::string& name, const std::optional<Shape>& shape, OptionalDType dtype,
         const std::optional<decltype(GetVariableOptions::initializer)>& initializer,
         bool trainable) {
        return interned(
            get_variable(name, {shape, dtype.get(), initializer.value_or(nullptr), trainable}));
      },
      "name"_a, "shape"_a.none(), "dtype"_a.none(), "initializer"_a.none(), "trainable"_a);
  m.def(
      "get_or_create_global_step", [] { return interned(get_or_create_global_step()); },
      "The int64 variable \"global_step\", which starts at 0.");
  for (const auto& [name, collect] : {std::pair{"global_variables", &global_variables},
                                      {"trainable_variables", &trainable_variables}}) {
    m.def(
        name, [collect](const Name& scope) { return interned_all(collect(scope.value_or(""))); },
        "scope"_a = nb::none(), "The default graph's variables whose names start with `scope`.");
  }
  m.def(
      "variables_initializer",
      [](Arg<Tensors> variables, const Name& name) {
        return variables_initializer(variables, name.value_or(""));
      },
      "variables"_a, "name"_a = nb::none(),
      "The node that gives these variables their initial values.");
  m.def("global_variables_initializer", &global_variables_initializer,
        "The node that gives all variables of the default graph their initial values.");
  tensor.def_prop_ro("initializer", &initializer,
                     "The node that gives a graph's variable its initial value.");

  for (const auto& [name, change] :
       {std::pair{"assign", &assign}, {"assign_add", &assign_add}, {"assign_sub", &assign_sub}}) {
    const auto add_node = [change](const Tensor& variable, Arg<TensorLike> value, const Name& own) {
      return change(variable, value_for(variable, value.object), own.value_or(""));
    };
    constexpr const char* doc =
        "A node that changes a graph's variable when it runs. Its result is the new value.";
    m.def(name, add_node, "variable"_a, "value"_a, "name"_a = nb::none(), doc);
    if (change != &assign) tensor.def(name, add_node, "value"_a, "name"_a = nb::none(), doc);
  }
  tensor.def(
      "assign",
      [](const Tensor& x, Arg<Tensor> value) -> std::optional<Tensor> {
        if (is_node(x)) return assign(x, value_for(x, value.object));
        without_gil([&x, given = value.get()] { x.assign(given); });
        return std::nullopt;
      },
      "value"_a, nb::sig("def assign(self, value: plait._types.TensorLike) -> typing.Any"),
      "Replaces a variable's value. For a graph's variable, returns a node that does so.");
}

void bind_nodes(nb::module_& m, nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("is_node", &is_node, "Whether it is part of a Graph, and has no elements.")
      .def_prop_ro(
          "name", [](const Tensor& x) { return is_node(x) ? Name(name_of(x)) : std::nullopt; },
          nb::sig("def name(self) -> str | typing.Any"),
          "A node's name, or None for other tensors.")
      .def_prop_ro(
          "graph",
          [](const Tensor& x) { return is_node(x) ? std::optional(graph_of(x)) : std::nullopt; },
          nb::sig("def graph(self) -> Graph | typing.Any"),
          "A node's graph, or None for other tensors.");
  for (const auto& [name, pass] :
       {std::pair{"identity", &identity}, {"stop_gradient", &stop_gradient}}) {
    m.def(
        name,
        [pass](Arg<Tensor> x, const Name& own) { return interned(pass(x, own.value_or(""))); },
        "x"_a, "name"_a = nb::none());
  }
  m.def("print", wrap(&print), "x"_a, "data"_a = nb::tuple(), "message"_a = "",
        "A node with the value of x. Running it writes `message` and `data` to standard error.");
  m.def("assert_that", wrap(&assert_that), "condition"_a, "data"_a = nb::tuple(), "message"_a = "",
        "A node that ends the run with an error unless all of `condition` holds.");
  m.def("check_numerics", wrap(&check_numerics), "x"_a, "message"_a = "",
        "A node with the value of x, which fails with `message` on a NaN or an infinity.");
  m.def("to_math", &to_math, "node"_a, "A formula, such as \"tanh(x @ w + b)\".");

  m.def("_group",
        [](const Tensors& nodes, const std::string& name) { return interned(group(nodes, name)); });
  m.def("_gradients", [](Arg<Tensors> ys, Arg<Tensors> xs, Arg<Tensors> weights) {
    std::vector<std::optional<Tensor>> found;
    std::ranges::transform(gradients(ys, xs, weights), std::back_inserter(found), if_defined);
    return found;
  });
  m.def("_case", &case_);
  m.def(
      "_while_loop",
      [](const std::function<Tensor(const Tensors&)>& condition, const Function& body,
         const Tensors& initial, const std::vector<std::optional<DynamicShape>>& invariants,
         std::optional<std::int64_t> most) {
        WhileOptions options{.maximum_iterations = most};
        std::ranges::transform(invariants, std::back_inserter(options.shape_invariants),
                               shape_from);
        return while_loop(condition, body, initial, options);
      },
      "condition"_a, "body"_a, "initial"_a, "invariants"_a, "most"_a.none());

  m.def("_graph_scope",
        [](const Graph& graph) { return Scope{std::make_shared<GraphScope>(graph)}; });
  m.def("_name_scope",
        [](std::string_view name) { return Scope{std::make_shared<NameScope>(name)}; });
  m.def("_variable_scope", [](std::string_view name, std::uint8_t reuse) {
    return Scope{std::make_shared<VariableScope>(name, static_cast<Reuse>(reuse))};
  });
  m.def("_control_dependencies",
        [](const Tensors& nodes) { return Scope{std::make_shared<ControlDependencies>(nodes)}; });
}

}  // namespace

NodeObject interned(const Tensor& node, nb::handle object) {
  const nb::object known = nb::module_::import_("plait._graph").attr("objects");
  const nb::int_ key(reinterpret_cast<std::uintptr_t>(&node.node()));
  nb::object found = known.attr("get")(key);
  // Item assignment may have rebound the object to another node.
  if (found.is_none() || &nb::cast<const Tensor&>(found).node() != &node.node())
    known[key] = found =
        object.is_valid() ? nb::borrow(object) : nb::cast(node, nb::rv_policy::copy);
  return nb::borrow<NodeObject>(found);
}

Tensor node_of(const Graph& graph, nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  if (!nb::isinstance<nb::str>(value)) fail_type("a node or its name", value);
  return graph.get_tensor_by_name(nb::cast<std::string_view>(value));
}

void bind_graph(nb::module_& m) {
  auto tensor = nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>());
  bind_graph_class(m);
  bind_sources(m);
  bind_variables(m, tensor);
  bind_nodes(m, tensor);
}

}  // namespace plait::python
