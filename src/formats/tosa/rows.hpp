// How each op of plait gets into TOSA: by a row, or else by a definition in ops that have one.
#pragma once

#include "core/graph/op.hpp"
#include "formats/tosa/function.hpp"

namespace plait::tosa {

/// Writes a call whose inputs have the values `x`.
using Row = TosaValue (*)(Function& f, const Call& call, const Values& x);

/// Null if the op has none.
Row row_for(const Op& op);

/// What takes the place of a call that no row can write. It is undefined for any other call, and if
/// nothing can.
Tensor definition_of(const Call& call);

// The rows of windows.cpp, and whether they take a call.
TosaValue write_convolution(Function& f, const Call& call, const Values& x);
TosaValue write_pooling(Function& f, const Call& call, const Values& x);
bool takes_window(const Call& call);

/// The elements that a slice takes from one axis.
struct Range {
  std::int64_t start = 0;
  std::int64_t step = 1;
};
Range range_of(const Call& slice, int axis);

}  // namespace plait::tosa
