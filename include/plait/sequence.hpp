// Some models take or return a list of tensors as one value, called a sequence. Its handle is a
// Tensor, but no op accepts it.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// Packs `items` into a sequence.
Tensor as_sequence(const Tensors& items);
[[nodiscard]] bool is_sequence(const Tensor& value);
/// The tensors of a sequence, valid while `sequence` lives. Throws for an ordinary tensor.
const Tensors& items_of(const Tensor& sequence);

}  // namespace plait
