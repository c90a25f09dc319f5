// The steps of a Plan on CUDA, and running them. Their methods are called under the Context's lock.
#pragma once

#include <span>

#include "backends/cuda/context.hpp"
#include "backends/gpu/codegen.hpp"
#include "compiler/target.hpp"

namespace plait::cuda {

/// From this architecture on, blocks form clusters, and a kernel can be set up while the one before
/// it still runs.
inline constexpr int hopper = 90;

/// What a launch is given by one run.
struct Frame {
  /// The Plan's buffers, each aligned to gpu::vector_bytes.
  std::span<std::byte* const> buffers;
  std::byte* workspace = nullptr;
  gpu::BadIndex* bad_index = nullptr;
  CUstream stream = nullptr;
};

struct StreamLaunch : Launch {
  /// Who takes part besides this GPU. A CUDA graph cannot capture the host's work.
  enum class Participant : std::uint8_t { none, host, other_ranks };

  [[nodiscard]] virtual Participant participant() const { return Participant::none; }
  [[nodiscard]] virtual std::size_t workspace_bytes() const { return 0; }
  /// Whether it may fill the Frame's `bad_index`.
  [[nodiscard]] virtual bool checks_indices() const { return false; }
  /// The source of a kernel that enqueue() would have to compile first, if there is one.
  [[nodiscard]] virtual std::string missing_source() const { return {}; }
  /// Autotunes the launch, which may change workspace_bytes(). It writes to no buffer.
  virtual void tune(std::span<std::byte* const> /*buffers*/) const {}
  /// Switches from a kernel that was at hand to the best one for its sizes. Returns whether it did.
  [[nodiscard]] virtual bool settle() const { return false; }
  virtual void enqueue(const Frame& frame) const = 0;
};

// A kernel is compiled when its Plan first runs, but a user's kernel is compiled at once.
std::unique_ptr<StreamLaunch> make_launch(Context& context, const gpu::BoundedKernel& kernel);
std::unique_ptr<StreamLaunch> make_launch(Context& context, gpu::Program program);
std::unique_ptr<StreamLaunch> make_user_launch(Context& context, gpu::Program program);
/// Runs `first` until the Plan settles, and then what `better` finds, unless that is null.
using FindLaunch = std::function<std::unique_ptr<StreamLaunch>()>;
std::unique_ptr<StreamLaunch> make_provisional(std::unique_ptr<StreamLaunch> first,
                                               FindLaunch better);
/// See Target::call_host().
std::unique_ptr<StreamLaunch> make_host_launch(int buffer, std::function<void(Region)> work);

/// See Target::absorb().
bool absorb(Launch& earlier, const Launch& later);

/// The executor's first run launches the steps one by one. The second autotunes them and captures a
/// CUDA graph, which that run and all later ones replay. If the Plan keeps running, its steps
/// settle, and it is captured once more.
std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan);

}  // namespace plait::cuda
