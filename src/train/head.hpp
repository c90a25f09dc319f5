// What a model's outputs are, as the last ops of their graph or their tape tell.
#pragma once

#include <cstdint>

#include "plait/tensor.hpp"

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

  /// Whether the outputs are one function of logits.
  [[nodiscard]] bool is_activation() const { return kind != Kind::logits && kind != Kind::unclear; }

  Kind kind = Kind::logits;
  /// Of the classes.
  int axis = 1;
};

/// Outputs that have neither graph nor tape count as logits.
Head head_of(const Tensor& outputs);

/// What the activation of `head` was given, in the shape of the outputs. It is taken from their
/// graph if they have one, since probabilities that have been rounded to 0 or 1 no longer tell.
Tensor logits_of(const Tensor& outputs, const Head& head);
/// The reverse of that, on a new tape from which head_of() reads `head`.
Tensor outputs_from(const Tensor& logits, const Head& head);

}  // namespace plait
