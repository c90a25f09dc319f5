// Data-parallel training: one program runs in several processes, called ranks, which mpirun or
// Slurm has started. Without such a launcher the world size is 1, and MPI is not needed.
//
// A function that communicates must be called by all ranks, in the same order, and by one thread at
// a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/data.hpp"
#include "plait/module.hpp"
#include "plait/optim.hpp"

namespace plait::distributed {

/// Connects to the other ranks. Every function here does so if needed, but call this first:
/// afterwards the default device, and any GPU named without a number, are chosen by local_rank().
void init();

/// This process's index, from 0 to world_size() - 1.
int rank();
/// The number of ranks.
int world_size();
/// This process's index among the ranks on its machine.
int local_rank();

/// Returns once all ranks have called it. It cannot be compiled.
void barrier();

enum class ReduceOp : std::uint8_t { sum, mean, max, min, prod };

// The three collectives below need the same shape and dtype on all ranks. They can be compiled.

/// Reduces the ranks' tensors element-wise. `sum` and `mean` are differentiable.
Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum);
/// Returns the tensor of rank `src` on every rank.
Tensor broadcast(const Tensor& x, int src = 0);
/// The ranks' tensors in rank order, concatenated along the first axis. Scalars give a vector.
Tensor all_gather(const Tensor& x);

/// Copies the module's parameters and buffers from rank `src` to all ranks.
void broadcast_state(nn::Module& module, int src = 0);

struct DistributedOptions {
  /// Gradients are sent in buckets of about this size, each as soon as it is full. The first bucket
  /// is smaller, so that communication starts early.
  std::size_t bucket_bytes = 16 << 20;
};

/// Starts every rank from rank 0's parameters and optimiser state, and averages the ranks'
/// gradients in each step. It shares its state with `optimizer`, so `optimizer` averages too.
class DistributedOptimizer : public optim::Optimizer {
 public:
  explicit DistributedOptimizer(const optim::Optimizer& optimizer,
                                const DistributedOptions& options = {});

  // After shard() or set_examples(), each backward() that reaches the parameters is weighted, so
  // that the ranks' gradients add up to the gradient of the whole batch. The weighting needs
  // communication.

  /// A loader of this rank's shard of each of `loader`'s batches. A backward pass is weighted for
  /// the shard that was returned last. If a batch has fewer examples than there are ranks, each
  /// remaining rank gets a copy of one example, with zero weight.
  [[nodiscard]] DataLoader shard(DataLoader loader) const;
  /// For batches that do not come from shard(): declares that this rank's shard has `count`
  /// examples, until the next call. Initially all ranks have equal weight.
  void set_examples(std::int64_t count) const;

  /// Replaces each grad() with its average over the ranks. step(), clip_grad_norm(),
  /// clip_grad_value() and GradScaler do this automatically.
  void average_gradients() const;
};

}  // namespace plait::distributed
