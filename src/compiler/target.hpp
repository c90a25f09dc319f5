// The interface between the compiler and a device. Each back end implements Target.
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
/// looks inside them. Threads share a Launch, so it is immutable.
struct Launch {
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  virtual ~Launch() = default;
};

/// A step that is a function on the host. It gets the location of each of the Plan's buffers.
struct HostLaunch final : Launch {
  explicit HostLaunch(std::function<void(std::span<const Region>)> body) : run(std::move(body)) {}
  std::function<void(std::span<const Region>)> run;
};

/// Runs one Plan, for one caller at a time. It owns the state of a run, such as scratch memory or a
/// captured graph. `buffers` has the location of each of the Plan's buffers. For one Executor,
/// temporaries and variables seldom move. Constants move only if the Plan is of a repeated block.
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
  /// A buffer below this size stays in the caches of the cores that use it. So it reuses only the
  /// memory of buffers whose cache lines the same cores touched.
  std::size_t cached_bytes = 0;
  /// Whether an element-wise kernel's result may overwrite an input, without the kernel knowing.
  bool works_in_place = false;
  /// Whether arithmetic is so cheap compared with memory traffic that kernels should recompute
  /// values instead of loading them, and store the values that they compute along the way.
  bool is_bound_by_traffic = false;
  /// Independent steps may run concurrently, unless they share memory. A training step has many of
  /// them, so there a small buffer keeps its memory for this many steps after its last use.
  std::size_t overlapping_steps = 0;
  /// In other Plans, a buffer keeps it for as many steps as it takes of its size to reach this.
  std::size_t overlapping_bytes = 0;
  /// Whether temporaries may borrow the memory of a variable that is overwritten without being
  /// read, such as a gradient, until it is written.
  bool lends_variables = false;
  /// Whether a kernel spreads one long reduction over many threads by itself. If not, simplify()
  /// splits a large reduction by sample, so that every thread has results to compute.
  bool splits_reductions = false;
  /// Whether it pays to merge ops that read the same tensor: matmuls into one wider matmul, since a
  /// small one leaves the device mostly idle, and a batch's mean and variance into one pass.
  bool gains_from_merging = false;
  /// Whether it has kernels for whole layers of codes, so that activations can stay quantised.
  bool multiplies_codes = false;
};

class Target : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] virtual Limits limits() const = 0;

  /// Whether the back end lowers this node itself, with lower(). If not, a composite is decomposed,
  /// and a primitive becomes part of a Kernel. `dtype` is the one in which the Plan would store the
  /// result. Nodes with an empty input or result are never offered.
  [[nodiscard]] virtual bool claims(const Call& call, DType dtype) const = 0;
  /// Whether the element-wise node `next` may be in the epilogue of a claimed node. If not, it can
  /// fuse with the nodes after it instead.
  [[nodiscard]] virtual bool may_follow(const Call& /*claimed*/, const Tensor& /*next*/) const {
    return true;
  }
  /// Emits the launches for a claimed node, and for as much of its epilogue as it can fuse.
  virtual void lower(const Call& call, Lowering& lowering) = 0;
  /// The same for a collective, which every Target accepts. By default it goes through the host.
  virtual void lower_exchange(const Call& call, Lowering& lowering);
  virtual std::unique_ptr<Launch> compile(const Kernel& kernel) = 0;
  /// A launch that calls `work` on the host, with the location of one of the Plan's buffers. By
  /// default it is a HostLaunch.
  virtual std::unique_ptr<Launch> call_host(int buffer, std::function<void(Region)> work) {
    return std::make_unique<HostLaunch>(
        [buffer, work = std::move(work)](std::span<const Region> buffers) {
          work(buffers[buffer]);
        });
  }
  /// Makes `earlier` do the work of `later` too, if it can. Neither touches what the other writes.
  virtual bool absorb(Launch& /*earlier*/, const Launch& /*later*/) const { return false; }
  /// `plan` outlives the Executor.
  virtual std::unique_ptr<Executor> make_executor(const Plan& plan) = 0;

  /// Runs the node as a Plan of its own, from a cache.
  void evaluate(const Tensor& node) override;
};

inline Target& target_of(Device device) { return static_cast<Target&>(device.backend()); }

}  // namespace plait
