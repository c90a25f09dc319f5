// Whether a model outputs logits or probabilities, as inferred from the last ops of its graph or
// tape.
#pragma once

#include <cstdint>

#include "core/graph/node.hpp"

namespace plait {

struct Head {
  enum class Kind : std::uint8_t {
    logits,
    sigmoid,
    softmax,
    log_softmax,
    /// Probabilities, or the logarithm of one, that have passed through further arithmetic.
    unclear,
  };

  /// Whether the outputs are a known activation of logits.
  [[nodiscard]] bool is_activation() const { return kind != Kind::logits && kind != Kind::unclear; }

  Kind kind = Kind::logits;
  /// The class axis.
  int axis = 1;
};

/// The value of x as the leaf of a new tape. It requires a gradient if it holds floats.
inline Tensor as_leaf(const Tensor& x) {
  Tensor leaf = x.detach();
  leaf.node().requires_grad = is_floating(x.dtype());
  return leaf;
}

/// Outputs that have neither graph nor tape count as logits.
Head head_of(const Tensor& outputs);

/// The input of the head's activation, in the shape of the outputs. It is taken from their graph if
/// they have one, since probabilities that have rounded to 0 or 1 cannot be inverted.
Tensor logits_of(const Tensor& outputs, const Head& head);
/// The inverse of logits_of(). The result is on a new tape, from which head_of() infers `head`.
Tensor outputs_from(const Tensor& logits, const Head& head);

}  // namespace plait
