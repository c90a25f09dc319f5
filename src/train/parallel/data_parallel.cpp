// DistributedOptimizer.
#include "core/graph/dag.hpp"
#include "distributed/state.hpp"
#include "ops/control/exchange.hpp"
#include "ops/support.hpp"
#include "plait/distributed.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/parallel/averager.hpp"

namespace plait::distributed {
namespace {

/// This rank's part of a batch, with the Averager's activity() when it was handed out.
struct Part {
  double share;
  std::uint64_t activity;
};

}  // namespace

DistributedOptimizer::DistributedOptimizer(const Optimizer& optimizer,
                                           const DistributedOptions& options)
    : Optimizer(optimizer) {
  if (parameters().empty() || state().lr_node.defined() || recorder_of(parameters()) != nullptr)
    fail("DistributedOptimizer: it needs an optimiser with parameters, and none of a graph");
  init();
  if (joined_world() == nullptr) return;
  const UntracedScope now;
  align(parameters());
  const bool was_given_lr = state().was_given_lr;
  load_state_dict(broadcast_map(state_dict()));
  state().was_given_lr = was_given_lr;
  if (!is_distributed())
    state().averager = optim::Averager::make(parameters(), options.bucket_bytes);
}

DataLoader DistributedOptimizer::shard(DataLoader loader) const {
  if (is_distributed()) {
    // Each epoch works on a copy of this function, and so starts with no `last`.
    loader.on_share_ = [averager = state().averager, others = loader.on_share_,
                        last = std::optional<Part>()](double share) mutable {
      if (others) others(share);
      const Part next{share, averager->activity()};
      averager->set_share(share, last && last->activity == next.activity && last->share != share);
      last = next;
    };
  }
  return loader;
}

void DistributedOptimizer::set_examples(std::int64_t count) const {
  if (count < 0) fail("set_examples: the count cannot be {}", count);
  if (is_distributed()) state().averager->set_examples(count);
}

void DistributedOptimizer::average_gradients() const {
  if (is_distributed()) state().averager->average();
}

}  // namespace plait::distributed
