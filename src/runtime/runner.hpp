// Running a Plan: binding its buffers to memory, from any number of threads.
#pragma once

#include <limits>
#include <mutex>
#include <span>

#include "runtime/plan.hpp"

namespace plait {

/// `x` in the form that a Plan needs of an input: on `device`, and with no negative strides.
Tensor as_plan_input(const Tensor& x, Device device);
/// The strides of such an input, normalised so that those of axes of size 1 make no difference.
Strides plan_strides(const Tensor& x);

/// Arenas that several Plans share, so that many shapes need no more memory than the largest.
class Arenas {
 public:
  /// Prefers the arena `last` if it is idle, since a captured graph holds addresses.
  std::shared_ptr<Storage> borrow(Device device, std::size_t bytes, const Storage* last);
  void give_back(std::shared_ptr<Storage> arena);
  void clear();

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Storage>> idle_;
};

class Runner {
 public:
  /// An arena of more than `most_idle_bytes` is freed after each run.
  explicit Runner(Plan plan, std::size_t most_idle_bytes = std::numeric_limits<std::size_t>::max());
  /// `arenas` are all on the Plan's device, and outlive every run.
  Runner(Plan plan, Arenas& arenas) : Runner(std::move(plan)) { arenas_ = &arenas; }

  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// `inputs` have the types and strides that the Plan was made for. `instance` picks the weights
  /// of a repeated block. If `seconds` is given, it gets the time of each step.
  Tensors run(const Tensors& inputs, std::size_t instance = 0, std::span<double> seconds = {});
  /// The median time of each step over `runs` runs, after one to warm up.
  PlanInfo profile(const Tensors& inputs, int runs);

 private:
  /// The state that each concurrent call needs its own copy of.
  struct Context {
    std::shared_ptr<Storage> arena;
    /// The arena that the regions point into.
    const Storage* bound = nullptr;
    std::vector<Region> regions;
    std::unique_ptr<Executor> executor;
  };

  std::unique_ptr<Context> borrow();
  void bind_arena(Context& context) const;

  Plan plan_;
  Arenas* arenas_ = nullptr;
  /// The buffers that each call binds again: inputs, outputs, variables and a block's weights.
  std::vector<int> rebound_;
  /// The temporaries that borrow a variable's memory, each with that variable's buffer.
  std::vector<std::pair<int, int>> borrowers_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace plait
