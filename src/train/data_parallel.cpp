#include "core/dag.hpp"
#include "distributed/state.hpp"
#include "ops/exchange.hpp"
#include "ops/support.hpp"
#include "plait/distributed.hpp"
#include "train/averager.hpp"
#include "train/optimizer_state.hpp"

namespace plait::distributed {

DistributedOptimizer::DistributedOptimizer(const Optimizer& optimizer,
                                           const DistributedOptions& options)
    : Optimizer(optimizer) {
  if (parameters().empty() || state_->lr_node.defined() || keeper_of(parameters()) != nullptr)
    fail("DistributedOptimizer: it needs an optimiser with parameters, and none of a graph");
  init();
  if (joined_world() == nullptr) return;
  const UntracedScope now;
  align(parameters());
  load_state_dict(broadcast_map(state_dict()));
  if (!is_distributed())
    state_->averager = optim::Averager::make(parameters(), options.bucket_bytes);
}

DataLoader DistributedOptimizer::shard(DataLoader loader) const {
  if (is_distributed()) {
    loader.on_share_ = [averager = state_->averager](double share) {
      averager->set_share(scalar_tensor(share, DType::float64));
    };
  }
  return loader;
}

void DistributedOptimizer::set_examples(std::int64_t count) const {
  if (count < 0) fail("set_examples: the count cannot be {}", count);
  if (!is_distributed()) return;
  const Tensor own = scalar_tensor(count, widest_float(parameters().front().device()));
  state_->averager->set_share(own / maximum(all_reduce(own), 1));
}

void DistributedOptimizer::average_gradients() const {
  if (is_distributed()) state_->averager->average();
}

}  // namespace plait::distributed
