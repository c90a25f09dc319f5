// TOSA has nothing wider than int32 and float32.
#pragma once

#include "core/graph/dag.hpp"

namespace plait::tosa {

/// A constant beyond their range is clamped to it. Throws unless the clamping changes no result, as
/// for a bound that is never reached or for a maximum's initial value.
void require_narrow_constants(const Dag& graph);

}  // namespace plait::tosa
