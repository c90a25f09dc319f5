// How each plait op is written in TOSA: by a rule, or else by a definition in ops that have rules.
#pragma once

#include <functional>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "formats/tosa/function.hpp"

namespace plait::tosa {

/// Writes a call whose inputs have the values `x`.
using Rule = std::function<TosaValue(Function& f, const Call& call, const Values& x)>;

/// Null if the op has no rule.
Rule rule_for(const Op& op);

/// The replacement for a call that no rule can write. Undefined if a rule can, or if there is no
/// definition.
Tensor definition_of(const Call& call);

/// A constant beyond the range of int32 or float32 is clamped to it. Throws unless the clamping
/// changes no result, as for a bound that is never reached or for a maximum's initial value.
void require_narrow_constants(const Dag& graph);

// The rules in windows.cpp, and whether they can write a call.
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
