#include "ops/network/unroll.hpp"

#include "ops/indexing/checks.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// Appends the slices along the first axis. The gradient of a slice is as large as what it was cut
/// from, so halving makes the backward pass take n log n where cutting each from x would take n².
void unstack(const Tensor& x, Tensors& slices) {
  const std::int64_t count = x.shape(0);
  if (count == 1) slices.push_back(squeeze(x, 0));
  if (count <= 1) return;
  for (const Tensor& half : split(x, {count / 2, count - (count / 2)})) unstack(half, slices);
}

}  // namespace

Unrolled unroll(const Tensor& inputs, Tensors state, const RecurrentStep& step, bool reverse,
                const Tensor& lengths) {
  require_few(inputs.shape(0), "steps in a recurrent layer");
  Tensors items;
  unstack(inputs, items);
  const std::int64_t count = std::ssize(items);
  if (count == 0) return {slice(expand_dims(state[0], 0), 0, 0), state};

  const Tensor ends = lengths.defined()
                          ? expand_dims(checked_indices(lengths.to(inputs.device()), count + 1), 1)
                          : lengths;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t time = reverse ? count - 1 - i : i;
    Tensors next = step(items[time], state);
    items[time] = next[0];
    if (ends.defined()) {
      const Tensor goes_on = ends > time;
      items[time] = where(goes_on, next[0], 0);
      for (std::size_t part = 0; part < next.size(); ++part)
        next[part] = where(goes_on, next[part], state[part]);
    }
    state = std::move(next);
  }
  return {stack(items), state};
}

}  // namespace plait
