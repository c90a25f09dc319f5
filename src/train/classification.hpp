// How a classifier's outputs and their targets are read, for the default loss and for accuracy.
#pragma once

#include <cstdint>

#include "plait/tensor.hpp"

namespace plait {

/// The cross-entropy that suits the head of the outputs and the form of the targets. Throws where
/// they are not those of a classifier.
Tensor default_loss(const Tensor& outputs, const Tensor& targets);

/// Predicted and true labels, as int64 vectors.
struct Predictions {
  Tensor predicted;
  Tensor expected;
  std::int64_t classes;
};
Predictions predictions_of(const Tensor& outputs, const Tensor& targets);

}  // namespace plait
