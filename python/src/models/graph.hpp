#pragma once

#include "binding.hpp"
#include "plait/graph.hpp"

namespace plait::python {

using NodeObject = nb::typed<nb::object, Tensor>;
/// The object that stands for a node already, so that looking one up gives a key of the caller's
/// dicts. If there is none, `object` or a new one does from now on.
NodeObject interned(const Tensor& node, nb::handle object = {});

/// A node, or the one of that name.
Tensor node_of(const Graph& graph, nb::handle value);

}  // namespace plait::python
