// Some models take or give a list of tensors as one value. Its handle is a Tensor, but no op takes
// it.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

Tensor as_sequence(const Tensors& items);
[[nodiscard]] bool is_sequence(const Tensor& value);
/// Valid while `sequence` lives. Throws for a tensor.
const Tensors& items_of(const Tensor& sequence);

}  // namespace plait
