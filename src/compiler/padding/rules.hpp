// What each of the compiler's ops becomes when an axis of its inputs or of its result is padded.
#pragma once

#include "compiler/padding/ranged.hpp"

namespace plait {

/// One call of an op, as it is recorded at the two ends of the range.
struct RangedCall {
  Call lowest;
  Call highest;
  /// None of them is sizes.
  std::vector<Ranged> inputs;
  const RunTimeLength& length;
  /// Takes a growing value, and gives it with that many more elements of padding.
  std::function<Tensor(const Ranged&, std::int64_t)> with_room;
  /// Gets nodes that must be computed for their index checks.
  Tensors& checks;
};

/// The result with the shape of `highest`. Throws if the op has no rule, or if padding could change
/// its result.
Ranged pad_call(const RangedCall& call);

/// `x` as `highest`, where its live elements have the shape `lowest` at the lowest length.
Ranged reshape_ranged(const Ranged& x, const Shape& lowest, const Shape& highest,
                      const RunTimeLength& length);

/// Whether a call has the same attributes at both ends.
bool same_attributes(const Call& lowest, const Call& highest);

}  // namespace plait
