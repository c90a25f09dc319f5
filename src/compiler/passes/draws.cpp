#include "compiler/passes/draws.hpp"

#include <algorithm>

#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "plait/manipulation.hpp"

namespace plait {

std::size_t hoist_draws(Dag& graph) {
  const auto is_draw = [](const Tensor& x) { return is_op(x, draw_key_op); };
  const std::int64_t count = std::ranges::count_if(graph.effects, is_draw);
  if (count == 0) return 0;

  Trace trace(Trace::Mode::evaluation);
  const GradMode recording(true);
  const Tensor keys = make_placeholder({DType::uint64, {count}});
  Dag opened = graph;
  Tensors values = graph.inputs;
  for (std::int64_t next = 0; const Tensor& x : graph.effects) {
    if (!is_draw(x)) continue;
    opened.inputs.push_back(x);
    values.push_back(reshape(slice(keys, next, next + 1), {}));
    ++next;
  }
  const Tensors outputs = replay(opened, values);
  graph = trace.finish(graph.inputs, outputs);
  graph.inputs.push_back(keys);
  return count;
}

Tensor draw_keys(std::size_t count) {
  const UntracedScope eagerly;
  Tensor keys = allocate_tensor({static_cast<std::int64_t>(count)}, DType::uint64);
  std::generate_n(mutable_data<std::uint64_t>(keys), count,
                  [] { return apply(draw_key_op, {}).item<std::uint64_t>(); });
  return keys;
}

}  // namespace plait
