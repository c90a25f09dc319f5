// Running a Plan: binding its buffers to memory, from any number of threads.
#pragma once

#include <limits>
#include <mutex>
#include <span>

#include "compiler/plan.hpp"

namespace plait {

/// `x` as a Plan takes an input: on `device`, and with no negative strides.
Tensor as_plan_input(const Tensor& x, Device device);
/// The strides of such an input, without what does not matter: those of axes of size 1.
Strides plan_strides(const Tensor& x);

class Runner {
 public:
  /// An arena of more than `most_idle_bytes` is freed after each run.
  explicit Runner(Plan plan, std::size_t most_idle_bytes = std::numeric_limits<std::size_t>::max());

  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// `inputs` have the types and strides that the Plan was made for. If `seconds` is given, it gets
  /// the time of each step.
  Tensors run(const Tensors& inputs, std::span<double> seconds = {});
  /// The median time of each step over `runs` runs, after one to warm up.
  PlanInfo profile(const Tensors& inputs, int runs);

 private:
  /// What one call needs for itself.
  struct Context {
    std::shared_ptr<Storage> arena;
    std::vector<Region> regions;
    std::unique_ptr<Executor> executor;
  };

  std::unique_ptr<Context> borrow();

  Plan plan_;
  std::size_t most_idle_bytes_;
  /// The buffers that each call binds anew.
  std::vector<int> moving_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace plait
