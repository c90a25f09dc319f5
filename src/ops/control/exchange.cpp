// The op behind all-reduce, broadcast and all-gather.
#include "ops/control/exchange.hpp"

#include <atomic>

#include "ops/support.hpp"

namespace plait {
namespace {

using Kind = Exchange::Kind;

std::atomic<World*> world{nullptr};

Shape exchanged_shape(const Call& call) {
  Shape shape = call.shape(0);
  if (call.attr<Kind>("kind") == Kind::gather)
    shape.insert(shape.begin(), call.attr<std::int64_t>("ranks"));
  return shape;
}

/// Differentiates the sum of all ranks' losses, each of which may depend on what this rank sent.
Tensors exchange_gradient(const Call& call, const Tensor& dy) {
  const Exchange done = exchange_of(call);
  if (done.reducer != Reducer::sum) fail("all_reduce: only a sum and a mean have gradients");
  const Tensor total = exchange(widened(dy), Kind::reduce);
  const int rank = joined_world()->rank;
  if (done.kind == Kind::gather) return {reshape(slice(total, rank, rank + 1), call.shape(0))};
  return {done.kind == Kind::reduce || done.source == rank ? total : zeros_like(total)};
}

}  // namespace

const Op exchange_op{
    .name = "exchange",
    .shape = exchanged_shape,
    .expand =
        [](const Call& call) { return call.output().size() == 0 ? as_reshape(call) : Tensor(); },
    .gradient = exchange_gradient,
    .effectful = true,
    .operands = Operands::elements,
};

Tensor exchange(const Tensor& x, Kind kind, Reducer reducer, int source) {
  return apply(
      exchange_op, {x},
      {{"kind", kind}, {"reducer", reducer}, {"source", source}, {"ranks", joined_world()->size}});
}

Exchange exchange_of(const Call& call) {
  return {call.attr<Kind>("kind"), call.input(0).dtype(), call.input(0).size(),
          call.attr<Reducer>("reducer"), call.attr<int>("source")};
}

World* joined_world() { return world.load(); }
void set_joined_world(World& joined) { world = &joined; }

bool has_other_ranks() {
  const World* const joined = joined_world();
  return joined != nullptr && joined->size > 1;
}

}  // namespace plait
