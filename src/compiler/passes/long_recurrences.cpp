#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace plait {

bool is_too_long_to_unroll(const Tensor& x, const Target& target) {
  // Compiling this many steps takes some tens of milliseconds.
  constexpr std::int64_t most_unrolled_steps = 256;
  if (!is_recurrence(x) || !has_static_shape(x) || x.shape(0) <= most_unrolled_steps ||
      x.size() == 0)
    return false;
  // A device is offered the layer once its input is projected.
  const Trace trial(Trace::Mode::evaluation);
  Tensors inputs;
  for (const Tensor& input : x.node().inputs) inputs.push_back(make_placeholder(input.node().type));
  const Tensor layer = reapply(x, std::move(inputs));
  Tensor projected = with_sequence_projected(Call(layer));
  if (!projected.defined()) projected = layer;
  if (!is_recurrence(projected)) projected = Tensor(input_of(projected, 0));
  return !target.claims(Call(projected), projected.dtype());
}

Dag chunk_long_recurrences(const Dag& graph, const Tensors& order, const Target& target) {
  return rewrite(graph, order, [&](const Tensor& x, const Tensor& /*original*/) {
    return is_too_long_to_unroll(x, target) ? in_chunks(Call(x)) : Tensor();
  });
}

}  // namespace plait
