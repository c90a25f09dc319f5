// The operands of an op that works along one axis, as the kernels of every device want them.
#pragma once

#include "compiler/lowering/lowering.hpp"

namespace plait {

/// An input and a result that both have the shape [outer, length, inner]. The result is dense.
struct Lines {
  Operand x;
  Operand y;
  /// The second input of a linear scan, which has the strides of `x`.
  Operand factors{};
};

/// For a scan. The result gets the input's axis order, and the input is read where it lies if
/// three strides can describe that.
Lines lines_in_place(const Call& call, Lowering& lowering, DType input, DType result);
/// For a sort. The input is dense too, and `inner` is 1. The result may have another `length`.
Lines lines_as_rows(const Call& call, Lowering& lowering);

}  // namespace plait
