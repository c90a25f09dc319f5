// Launching a printed kernel.
#include "backends/cuda/launch.hpp"

#include <algorithm>

#include "backends/cuda/dialect.hpp"
#include "core/environment.hpp"

namespace plait::cuda {
namespace {

using gpu::Argument;

/// From this architecture on, a kernel can be set up while the one before it still runs.
constexpr int hopper = 90;

std::int64_t value_of(const Argument& argument, const Frame& frame) {
  const void* base = nullptr;
  if (argument.buffer >= 0) base = frame.buffers[argument.buffer];
  if (argument.buffer == Argument::scratch) base = frame.workspace;
  if (argument.buffer == Argument::bad_index) base = frame.bad_index;
  return reinterpret_cast<std::int64_t>(base) + argument.value;
}

class KernelLaunch : public StreamLaunch {
 public:
  KernelLaunch(Context& context, gpu::Program program)
      : function_(context.kernel(program.source)),
        dispatches_(std::move(program.dispatches)),
        scratch_bytes_(program.scratch_bytes),
        starts_early_(architecture(context.device()) >= hopper) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return scratch_bytes_; }
  [[nodiscard]] bool checks_indices() const override {
    return std::ranges::count(dispatches_[0].arguments, Argument::bad_index, &Argument::buffer) > 0;
  }

  void enqueue(const Frame& frame) const override {
    CUlaunchAttribute early{};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    for (const auto& [blocks, threads, arguments] : dispatches_) {
      // The driver reads as many of each value's low bytes as its parameter has.
      std::vector<std::int64_t> values(arguments.size());
      std::vector<void*> parameters(arguments.size());
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        values[i] = value_of(arguments[i], frame);
        parameters[i] = &values[i];
      }
      const CUlaunchConfig config{.gridDimX = blocks[0],
                                  .gridDimY = blocks[1],
                                  .gridDimZ = 1,
                                  .blockDimX = threads[0],
                                  .blockDimY = threads[1],
                                  .blockDimZ = 1,
                                  .sharedMemBytes = 0,
                                  .hStream = frame.stream,
                                  .attrs = &early,
                                  .numAttrs = starts_early_ ? 1U : 0U};
      PLAIT_CUDA(cuLaunchKernelEx, &config, function_, parameters.data(), nullptr);
    }
  }

 private:
  CUfunction function_;
  std::vector<gpu::Dispatch> dispatches_;
  std::size_t scratch_bytes_;
  bool starts_early_;
};

}  // namespace

std::unique_ptr<StreamLaunch> make_launch(Context& context, const gpu::BoundedKernel& kernel) {
  const int multiprocessors = attribute(context.device(), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu::Program program = gpu::print(kernel, dialect, multiprocessors);
  if (debugging()) fmt::print(stderr, "{}", program.source);
  return std::make_unique<KernelLaunch>(context, std::move(program));
}

}  // namespace plait::cuda
