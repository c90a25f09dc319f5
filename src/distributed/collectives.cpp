// The public collectives.
#include "core/graph/dag.hpp"
#include "core/tensor/narrow.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/exchange.hpp"
#include "ops/support.hpp"
#include "plait/distributed.hpp"

namespace plait::distributed {
namespace {

using Kind = Exchange::Kind;

bool is_alone() {
  init();
  return joined_world() == nullptr;
}

Reducer reducer_of(ReduceOp op) {
  if (op == ReduceOp::max) return Reducer::max;
  if (op == ReduceOp::min) return Reducer::min;
  return op == ReduceOp::prod ? Reducer::prod : Reducer::sum;
}

}  // namespace

void barrier() {
  if (Trace::current() != nullptr) fail("barrier: it cannot be part of a compiled function");
  all_reduce(zeros(1, {.device = Device()}));
}

Tensor all_reduce(const Tensor& x, ReduceOp op) {
  require_numbers(x.dtype());
  Tensor own = op == ReduceOp::mean ? as_real(read(x)) : read(x);
  if (is_alone()) return own;
  const bool is_short = !is_floating(own.dtype()) && byte_size(own.dtype()) < sizeof(std::int32_t);
  const Tensor all =
      exchange(is_short ? astype(own, DType::int32) : widened(own), Kind::reduce, reducer_of(op));
  return astype(op == ReduceOp::mean ? all / world_size() : all, own.dtype());
}

Tensor broadcast(const Tensor& x, int src) {
  if (src < 0 || src >= world_size())
    fail("broadcast: a world of {} has no rank {}", world_size(), src);
  return is_alone() ? read(x) : exchange(x, Kind::broadcast, Reducer::sum, src);
}

Tensor all_gather(const Tensor& x) {
  const Tensor rows = x.ndim() == 0 ? reshape(x, 1) : read(x);
  return is_alone() ? rows : flatten(exchange(rows, Kind::gather), 0, 1);
}

}  // namespace plait::distributed
