// What the compiler asks of a device. To add a back end is to implement Target.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/graph/op.hpp"
#include "core/tensor/backend.hpp"

namespace plait {

struct Kernel;
struct Plan;
class Lowering;

/// One step of a Plan, ready to run. Each back end has its own subclasses, and only its Executor
/// looks inside them. Threads share it, so it does not change.
struct Launch {
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  virtual ~Launch() = default;
};

/// Runs one Plan, for one caller at a time. It holds what belongs to a run, such as scratch memory
/// or a captured graph. `buffers` has the place of each of the Plan's buffers: those of constants
/// never change for an Executor, and those of temporaries and variables seldom do.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Sends all steps to the device.
  virtual void run(std::span<const Region> buffers) = 0;
  /// Runs the steps, and writes the time of each to `seconds`.
  virtual void profile(std::span<const Region> buffers, std::span<double> seconds) = 0;
};

/// The properties of a device that decide how graphs are rewritten, fused and laid out in memory.
/// Passes ask these, and never what kind of device they compile for.
struct Limits {
  /// The most buffers that one kernel may touch.
  std::size_t kernel_buffers = 16;
  /// The alignment of each buffer in the arena, in bytes.
  std::size_t alignment = 64;
  /// A smaller buffer stays in the caches of the cores that use it, so it shares memory only with
  /// buffers that the same cores use in the same places.
  std::size_t cached_bytes = 0;
  /// Whether a kernel's buffers may be the same memory without its knowing.
  bool works_in_place = false;
  /// Whether arithmetic costs so little beside memory traffic that kernels should compute values
  /// anew, and store those that they meet on their way.
  bool is_bound_by_traffic = false;
  /// Independent steps may run side by side, unless they share memory. So in a training step, which
  /// has many, a small buffer keeps its memory for so many steps after its last use.
  std::size_t overlapping_steps = 0;
  /// Whether a variable that is overwritten unread, as a gradient is, holds temporaries until then.
  bool lends_variables = false;
  /// Whether a kernel spreads one long reduction over many threads by itself. If not, simplify()
  /// splits a large reduction by sample, so that every thread has results to compute.
  bool splits_reductions = false;
  /// Whether it pays to merge ops that read the same tensor: matmuls into one wider matmul, since a
  /// small one leaves the device mostly idle, and a batch's mean and variance into one pass.
  bool gains_from_merging = false;
};

class Target : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] virtual Limits limits() const = 0;

  /// Whether lower() takes this node whole. If not, a composite is decomposed, and a primitive
  /// becomes part of a Kernel. `dtype` is the one in which the Plan would store the result.
  /// Nodes with an empty input or result are never offered.
  [[nodiscard]] virtual bool claims(const Call& call, DType dtype) const = 0;
  /// Whether the element-wise node `next` may be in the epilogue of one that it claimed. What it
  /// declines can fuse with the nodes after it instead.
  [[nodiscard]] virtual bool may_follow(const Call& /*claimed*/, const Tensor& /*next*/) const {
    return true;
  }
  /// Emits the launches for a node that it claimed, and for as much of its epilogue as it likes.
  virtual void lower(const Call& call, Lowering& lowering) = 0;
  /// The same for an exchange_op, which every Target takes. By default it goes through the host.
  virtual void lower_exchange(const Call& call, Lowering& lowering);
  virtual std::unique_ptr<Launch> compile(const Kernel& kernel) = 0;
  /// A launch that calls `work` in its turn, with the place of one of the Plan's buffers.
  virtual std::unique_ptr<Launch> call_host(int buffer, std::function<void(Region)> work) = 0;
  /// Makes `host` do the work of `guest` too, if it can. Neither touches what the other writes.
  virtual bool absorb(Launch& /*host*/, const Launch& /*guest*/) const { return false; }
  /// `plan` outlives the Executor.
  virtual std::unique_ptr<Executor> make_executor(const Plan& plan) = 0;

  /// Runs the node as a Plan of its own, from a cache.
  void evaluate(const Tensor& node) override;
};

inline Target& target_of(Device device) { return static_cast<Target&>(device.backend()); }

}  // namespace plait
