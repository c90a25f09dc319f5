// TOSA has nothing wider than int32 and float32.
#pragma once

#include "core/graph/dag.hpp"

namespace plait::tosa {

/// A constant beyond their range is written as its nearest end. Throws unless that changes no
/// result, as for a bound that is never reached, or the start of a search for a maximum.
void require_narrow_constants(const Dag& graph);

}  // namespace plait::tosa
