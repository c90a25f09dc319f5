// Sessions and event files. run() is entirely in C++, since a small graph runs in microseconds.
#include "plait/session.hpp"

#include <nanobind/stl/function.h>

#include "models/graph.hpp"
#include "plait/tensorboard.hpp"

namespace plait::python {
namespace {

using Path = const std::filesystem::path&;

bool is_leaf(nb::handle fetches) {
  return nb::isinstance<Tensor>(fetches) || nb::isinstance<nb::str>(fetches);
}

void collect_fetches(const Graph& graph, nb::handle fetches, Tensors& nodes) {
  if (is_leaf(fetches)) return nodes.push_back(node_of(graph, fetches));
  const bool is_dict = nb::isinstance<nb::dict>(fetches);
  if (!is_dict && !nb::isinstance<nb::list>(fetches) && !nb::isinstance<nb::tuple>(fetches))
    fail_type("a node, a name, or a list, a tuple or a dict of such to fetch", fetches);
  if (Py_EnterRecursiveCall(" in the fetches") != 0) throw nb::python_error();
  const std::unique_ptr<Tensors, void (*)(Tensors*)> leave(
      &nodes, [](Tensors*) { Py_LeaveRecursiveCall(); });
  for (const nb::handle item :
       is_dict ? nb::borrow<nb::dict>(fetches).values() : nb::borrow(fetches))
    collect_fetches(graph, item, nodes);
}

/// As in TensorFlow, a value of rank 0 is returned as a NumPy scalar.
nb::object result_of(const Tensor& value) {
  if (!value.defined()) return nb::none();
  if (is_sequence(value)) {
    nb::list items;
    for (const Tensor& item : items_of(value)) items.append(result_of(item));
    return items;
  }
  const nb::object array = copy_to_numpy(value);
  return value.ndim() == 0 ? array[nb::tuple()] : array;
}

/// Takes values from `next`, and nests them like `fetches`.
nb::object nested(nb::handle fetches, Tensors::const_iterator& next) {
  if (is_leaf(fetches)) return result_of(*next++);
  if (nb::isinstance<nb::dict>(fetches)) {
    nb::dict results;
    for (const auto& [key, item] : nb::borrow<nb::dict>(fetches)) results[key] = nested(item, next);
    return results;
  }
  nb::list results;
  for (const nb::handle item : fetches) results.append(nested(item, next));
  if (nb::isinstance<nb::list>(fetches)) return results;
  return PyTuple_CheckExact(fetches.ptr()) || !nb::hasattr(fetches, "_make")
             ? nb::tuple(results)
             : fetches.attr("_make")(results);
}

TensorLike fed_value(const Tensor& node, nb::handle value) {
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    // Python's floats keep the precision of the node.
    return copy_tensor(
        value, {is_floating(node.dtype()) ? std::optional(node.dtype()) : std::nullopt, Device()});
  }
  if (const std::optional<Scalar> number = as_scalar(value)) return *number;
  if (value.is_none()) fail_type("a value to feed to \"" + name_of(node) + "\"", value);
  return borrow_tensor(value);
}

Feeds feeds_of(const Graph& graph, nb::handle given) {
  Feeds feeds;
  if (given.is_none()) return feeds;
  nb::dict entries = nb::isinstance<nb::dict>(given) ? nb::borrow<nb::dict>(given) : nb::dict();
  if (!entries.is(given)) {
    if (!nb::hasattr(given, "keys")) fail_type("a dict of feeds", given);
    entries.update(given);
  }
  for (const auto& [key, value] : entries) {
    const Tensor node = node_of(graph, key);
    feeds.emplace_back(node, fed_value(node, value));
  }
  return feeds;
}

Tensors nodes_of(const Session& session, nb::handle given) {
  Tensors nodes;
  if (!given.is_none()) collect_fetches(session.graph(), given, nodes);
  return nodes;
}

nb::object run(const Session& session, nb::handle fetches, nb::handle feed_dict) {
  Tensors nodes;
  collect_fetches(session.graph(), fetches, nodes);
  const Feeds feeds = feeds_of(session.graph(), feed_dict);
  const Tensors values = without_gil([&] { return session.run(nodes, feeds); });
  auto next = values.begin();
  return nested(fetches, next);
}

using PythonBreakpoint =
    std::function<nb::object(NodeObject, nb::typed<nb::list, nb::any>, nb::any)>;

void set_breakpoint(const Session& session, nb::handle node,
                    const std::optional<PythonBreakpoint>& callback) {
  const auto show = [callback](const Tensor& x, const Tensors& inputs, const Tensor& result) {
    const nb::gil_scoped_acquire locked;
    nb::typed<nb::list, nb::any> arrays;
    for (const Tensor& input : inputs) arrays.append(result_of(input));
    if (callback) (*callback)(interned(x), arrays, nb::borrow<nb::any>(result_of(result)));
  };
  const Tensor x = node_of(session.graph(), node);
  if (nb::isinstance<Tensor>(node)) interned(x, node);
  without_gil([&, breakpoint = callback ? Breakpoint(show) : nullptr] {
    session.set_breakpoint(x, breakpoint);
  });
}

void bind_writer(nb::module_& m) {
  nb::class_<SummaryWriter>(m, "_SummaryWriter")
      .def("__init__", [](SummaryWriter* self,
                          Arg<std::filesystem::path> folder) { new (self) SummaryWriter(folder); })
      .def("add_scalar",
           wrap([](const SummaryWriter& self, const std::string& tag, const TensorLike& value,
                   std::int64_t step) { self.add_scalar(tag, value, step); }))
      .def("add_graph", nb::overload_cast<const Graph&>(&SummaryWriter::add_graph, nb::const_))
      .def("add_graph", nb::overload_cast<const Model&>(&SummaryWriter::add_graph, nb::const_));
  m.def("_tensorboard_logger", wrap(&tensorboard_logger));
}

}  // namespace

void bind_session(nb::module_& m) {
  const auto signature = [](const std::string& start, const std::string& rest) {
    return "def " + start +
           "(self, fetches: plait._types.Fetches, feed_dict: plait._types.Feeds | None = None" +
           rest;
  };
  const auto on_file = [](void (Session::*method)(Path, const Tensors&) const) {
    return [method](const Session& self, Arg<std::filesystem::path> path, nb::handle variables) {
      without_gil([&self, method, file = path.get(), nodes = nodes_of(self, variables)] {
        (self.*method)(file, nodes);
      });
    };
  };
  nb::class_<Session>(m, "_Session")
      .def(
          "__init__",
          [](Session* self, const std::optional<Graph>& graph, Arg<std::optional<Device>> device,
             bool logs) { new (self) Session({graph, device.get(), logs}); },
          "graph"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
          "log_device_placement"_a = false)
      .def_prop_ro("graph", [](const Session& self) { return self.graph(); })
      .def("run", &run, "fetches"_a.none(), "feed_dict"_a = nb::none(),
           nb::sig(signature("run", ") -> typing.Any").c_str()),
           "Computes `fetches`, and returns NumPy arrays with the same nesting.")
      .def(
          "profile",
          [](const Session& self, nb::handle fetches, nb::handle feed_dict, int runs) {
            return without_gil([&self, runs, nodes = nodes_of(self, fetches),
                                feeds = feeds_of(self.graph(), feed_dict)] {
              return self.profile(nodes, feeds, runs);
            });
          },
          "fetches"_a, "feed_dict"_a = nb::none(), nb::kw_only(), "runs"_a = 10,
          nb::sig(signature("profile", ", *, runs: int = 10) -> PlanInfo").c_str()),
          "The launches of a run, each with its median time. It assigns nothing.")
      .def("set_breakpoint", &set_breakpoint, "node"_a, "callback"_a.none(),
           "Calls back with the node, its inputs and its result whenever a run computes it.")
      .def("save", on_file(&Session::save), "path"_a, "variables"_a = nb::none(),
           "Writes the values of the variables as safetensors.")
      .def("restore", on_file(&Session::restore), "path"_a, "variables"_a = nb::none(),
           "Reads variables from a file of save(), or from a TensorFlow checkpoint with this "
           "prefix.")
      .def(
          "freeze",
          [](const Session& self, nb::handle outputs, nb::handle inputs) {
            return without_gil(
                [&self, results = nodes_of(self, outputs), given = nodes_of(self, inputs)] {
                  return self.freeze(results, given);
                });
          },
          "outputs"_a, "inputs"_a = nb::none(),
          "The subgraph that computes `outputs`, as a Model with a copy of the variables' values.")
      .def("close", &Session::close, nb::call_guard<nb::gil_scoped_release>());
  bind_writer(m);
}

}  // namespace plait::python
