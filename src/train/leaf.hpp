#pragma once

#include "core/graph/node.hpp"

namespace plait {

/// The value of x as the start of a new tape, if it holds floats.
inline Tensor as_leaf(const Tensor& x) {
  Tensor leaf = x.detach();
  leaf.node().requires_grad = is_floating(x.dtype());
  return leaf;
}

}  // namespace plait
