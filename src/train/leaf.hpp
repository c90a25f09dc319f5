// Cutting a value off from its tape.
#pragma once

#include "core/graph/node.hpp"

namespace plait {

/// The value of x as the leaf of a new tape. It requires a gradient if it holds floats.
inline Tensor as_leaf(const Tensor& x) {
  Tensor leaf = x.detach();
  leaf.node().requires_grad = is_floating(x.dtype());
  return leaf;
}

}  // namespace plait
