// One program in several processes, called ranks, which mpirun or Slurm has started. Without such a
// launcher the process is a world of one, and needs no MPI.
//
// What exchanges data must be called by all ranks, in the same order, and by one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/data.hpp"
#include "plait/module.hpp"
#include "plait/optim.hpp"

namespace plait::distributed {

/// Joins the other ranks. All else here does so too, but call it first: from then on the default
/// device, and a GPU that is named without a number, are those of local_rank().
void init();

int rank();
int world_size();
/// Among the ranks on this machine.
int local_rank();

/// Returns once all ranks have called it. It cannot be compiled.
void barrier();

enum class ReduceOp : std::uint8_t { sum, mean, max, min, prod };

// These take tensors of one shape and dtype on all ranks, and can be compiled.

/// Combines the ranks' tensors, element by element. A sum and a mean have gradients.
Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum);
/// The tensor of rank `src`.
Tensor broadcast(const Tensor& x, int src = 0);
/// The ranks' tensors in order, joined along the first axis. Scalars give a vector.
Tensor all_gather(const Tensor& x);

/// Gives the module the parameters and buffers that it has on rank `src`.
void broadcast_state(nn::Module& module, int src = 0);

struct DistributedOptions {
  /// Gradients travel in buckets of about this size, each as soon as it is full. The first is
  /// smaller, so that it leaves early.
  std::size_t bucket_bytes = 16 << 20;
};

/// Starts every rank from the parameters and the optimiser's state of rank 0, and averages their
/// gradients for each step. It shares its state with `optimizer`, which so does the same.
class DistributedOptimizer : public optim::Optimizer {
 public:
  explicit DistributedOptimizer(const optim::Optimizer& optimizer,
                                const DistributedOptions& options = {});

  // After either of these, each backward() that reaches the parameters is weighted, so that the
  // ranks' gradients add up to those of the whole batch. That exchanges data.

  /// A loader of this rank's part of each of `loader`'s batches. The backward passes that follow
  /// are for the part that it has handed out last. Where a batch has fewer examples than there are
  /// ranks, the other ranks get a copy of one, with no weight.
  [[nodiscard]] DataLoader shard(DataLoader loader) const;
  /// For batches from elsewhere: from now on, this rank's part has `count` examples. At first all
  /// ranks weigh the same.
  void set_examples(std::int64_t count) const;

  /// Replaces each grad() by its average. step(), clip_grad_norm(), clip_grad_value() and a
  /// GradScaler do so by themselves.
  void average_gradients() const;
};

}  // namespace plait::distributed
