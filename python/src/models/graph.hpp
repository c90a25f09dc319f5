#pragma once

#include "binding.hpp"
#include "plait/graph.hpp"

namespace plait::python {

using NodeObject = nb::typed<nb::object, Tensor>;
/// The Python object that already represents `node`, so that a node that is looked up works as a
/// key in the caller's dicts. If there is none, `object` or a new object is registered for it.
NodeObject interned(const Tensor& node, nb::handle object = {});

/// `value` if it is a node, or else the graph's node of that name.
Tensor node_of(const Graph& graph, nb::handle value);

}  // namespace plait::python
