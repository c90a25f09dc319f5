#include "compiler/lowering/claimed.hpp"

#include <algorithm>

#include "ops/control/exchange.hpp"

namespace plait {

bool ClaimedNodes::contains(const Tensor& x) {
  if (is_op(x, exchange_op)) return true;
  if (const auto known = known_.find(x.node().id); known != known_.end()) return known->second;
  const auto is_empty = [](const Tensor& y) { return y.size() == 0; };
  const bool claimed =
      !is_empty(x) && std::ranges::none_of(x.node().inputs, is_empty) &&
      target_.claims(Call(x), x.dtype() == DType::float32 ? precision_ : x.dtype());
  known_.emplace(x.node().id, claimed);
  return claimed;
}

}  // namespace plait
