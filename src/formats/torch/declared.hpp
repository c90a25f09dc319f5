// Holding a program to what its file says. These ops pass their input on, and are gone once the
// sizes are known.
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// x, with the rank and the sizes of `shape` where it does not know its own. It is an error, now or
/// at replay, if x has others.
Tensor with_shape(const Tensor& x, const Shape& shape);

/// x, provided that the integer `number` lies in `range`. If not, the error is `message`, with the
/// number in the place of a "{}" at its end.
Tensor provided_that(const Tensor& x, const Tensor& number, Range range,
                     const std::string& message);

}  // namespace plait::torch
