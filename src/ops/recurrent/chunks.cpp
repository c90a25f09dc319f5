// A long recurrent layer as a series of short ones, which all share one unrolled Plan.
#include "core/support/interrupt.hpp"
#include "ops/control/deferred.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// Enough that starting a Plan, and packing its weights, is a small part of its time.
constexpr std::int64_t steps_in_a_chunk = 32;

Tensor run_chunks(Tensors inputs, const RecurrenceOptions& options) {
  using namespace recurrence;
  // A graph keeps its constants on the CPU.
  const Tensors placed = inputs;
  const auto on_gpu =
      std::ranges::find_if(placed, [](const Tensor& x) { return x.defined() && x.is_gpu(); });
  const DType dtype = inputs[sequence].dtype();
  for (Tensor& x : inputs) {
    if (x.defined()) x = widened(on_gpu != placed.end() ? x.to(on_gpu->device()) : x);
  }
  const std::int64_t count = inputs[sequence].shape(0);
  if (inputs[step_counts].defined())
    inputs[step_counts] = checked_indices(inputs[step_counts], count + 1);

  const std::int64_t chunks = ceil_div(count, steps_in_a_chunk);
  Tensors parts(chunks);
  Tensors results;
  const Interruptible span;
  for (std::int64_t i = 0; i < chunks; ++i) {
    Interruptible::poll();
    const std::int64_t chunk = options.reverse ? chunks - 1 - i : i;
    const std::int64_t first = chunk * steps_in_a_chunk;
    const std::int64_t last = std::min(first + steps_in_a_chunk, count);
    Tensors own = inputs;
    for (const Input each : {sequence, step_mask}) {
      if (own[each].defined()) own[each] = slice(own[each], first, last);
    }
    if (own[step_counts].defined())
      own[step_counts] = clip(own[step_counts] - first, 0, last - first);
    results = recur(std::move(own), options);
    parts[chunk] = results.front();
    for (std::size_t k = 1; k < results.size(); ++k)
      inputs[first_h + k - 1] = squeeze(results[k], 0);
  }
  parts.insert(parts.end(), results.begin() + 1, results.end());
  return astype(concat(parts), dtype);
}

}  // namespace

Tensor in_chunks(const Call& call) {
  const auto rule = [options = recurrence_options(call)](const Tensors& inputs) {
    return Tensors{run_chunks(inputs, options)};
  };
  const Node& node = call.output().node();
  return defer(node.op->name, recurrence_inputs(call), {node.type}, rule,
               {.needs = Needs::elements})
      .front();
}

}  // namespace plait
