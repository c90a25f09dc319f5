// Static shape inference. An op's shape rule cannot see that a size is computed from constants, but
// tracing the op on its constant-folded inputs can.
#pragma once

#include "core/graph/node.hpp"

namespace plait {

/// Refines the type of a new symbol. Returns its GraphSymbol::known.
Tensor infer(const Tensor& node);

/// The elements of x, if it is a constant or they are known. Undefined otherwise.
Tensor known_value(const Tensor& x);

}  // namespace plait
