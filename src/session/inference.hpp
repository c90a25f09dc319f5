// Static shapes. An op's shape rule cannot see that a size is computed from constants, but a trial
// of the op can.
#pragma once

#include "core/graph/node.hpp"

namespace plait {

/// Fills in what can be told of the type of a new symbol. Returns its GraphSymbol::known.
Tensor infer(const Tensor& node);

/// The elements of x, if it is a constant or they are known. Undefined otherwise.
Tensor known_value(const Tensor& x);
/// The elements of an integer vector, with `unknown_dim` for those that are not known. There are
/// none if not even its length is.
std::optional<Shape> partly_known(const Tensor& sizes);

}  // namespace plait
