// A loaded Model's weights are hidden until somebody asks for them. Nobody could read a gradient of
// theirs before that, so calls keep no tape for their sake, and inference does not grow.
#pragma once

#include "core/node.hpp"

namespace plait {

inline void hide(const Tensor& variable) { variable.node().cell->is_exposed = false; }
inline void expose(const Tensor& variable) { variable.node().cell->is_exposed = true; }

/// Whether x requires a gradient that somebody could read. It may be a variable, a reading of one,
/// or any other value.
inline bool wants_tape(const Tensor& x) {
  const Node& owner = x.node().source.defined() ? x.node().source.node() : x.node();
  return x.requires_grad() && (owner.cell == nullptr || owner.cell->is_exposed);
}

}  // namespace plait
