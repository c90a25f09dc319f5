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
/// A kernel of no more points takes the time of a launch, whatever its program.
constexpr std::int64_t tiny_kernel = 8192;

std::int64_t value_of(const Argument& argument, const Frame& frame) {
  const void* base = nullptr;
  if (argument.buffer >= 0) base = frame.buffers[argument.buffer];
  if (argument.buffer == Argument::scratch) base = frame.workspace;
  if (argument.buffer == Argument::bad_index) base = frame.bad_index;
  return reinterpret_cast<std::int64_t>(base) + argument.value;
}

class KernelLaunch : public StreamLaunch {
 public:
  /// It turns to the program `later`, if there is one, once its Plan recurs.
  KernelLaunch(Context& context, gpu::Program program, gpu::Program later = {})
      : context_(context),
        checks_indices_(std::ranges::count(program.dispatches[0].arguments, Argument::bad_index,
                                           &Argument::buffer) > 0),
        starts_early_(architecture(context.device()) >= hopper &&
                      program.source.find(dialect.await_inputs()) != std::string::npos),
        later_(std::move(later)) {
    load(std::move(program));
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return scratch_bytes_; }
  [[nodiscard]] bool checks_indices() const override { return checks_indices_; }
  void tune(std::span<std::byte* const> /*buffers*/) const override {
    if (!later_.source.empty()) load(std::exchange(later_, {}));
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
                                  .gridDimZ = blocks[2],
                                  .blockDimX = threads[0],
                                  .blockDimY = threads[1],
                                  .blockDimZ = threads[2],
                                  .sharedMemBytes = 0,
                                  .hStream = frame.stream,
                                  .attrs = &early,
                                  .numAttrs = starts_early_ ? 1U : 0U};
      PLAIT_CUDA(cuLaunchKernelEx, &config, function_, parameters.data(), nullptr);
    }
  }

 private:
  void load(gpu::Program program) const {
    if (debugging()) fmt::print(stderr, "{}", program.source);
    function_ = context_.kernel(program.source);
    dispatches_ = std::move(program.dispatches);
    scratch_bytes_ = program.scratch_bytes;
  }

  Context& context_;
  bool checks_indices_;
  bool starts_early_;
  // The context's lock is held while these are used or tuned.
  mutable gpu::Program later_;
  mutable CUfunction function_ = nullptr;
  mutable std::vector<gpu::Dispatch> dispatches_;
  mutable std::size_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<StreamLaunch> make_launch(Context& context, gpu::Program program) {
  if (program.source.find(program.entry) == std::string::npos)
    fail("the source has no kernel \"{}\"", program.entry);
  program.source =
      fmt::format("#define {} plait_kernel\n#line 1\n{}", program.entry, program.source);
  return std::make_unique<KernelLaunch>(context, std::move(program));
}

// As a sequence grows, the alignment of its rows keeps changing, and with that the tailored
// program. So a second form of one kernel is compiled only for shapes that recur.
std::unique_ptr<StreamLaunch> make_launch(Context& context, const gpu::BoundedKernel& kernel) {
  const int multiprocessors = attribute(context.device(), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const auto program = [&](gpu::Fit fit) {
    return gpu::print(kernel, dialect, {multiprocessors}, fit);
  };
  if (element_count(kernel.extent) <= tiny_kernel)
    return std::make_unique<KernelLaunch>(context, program(gpu::Fit::general));
  gpu::Program tailored = program(gpu::Fit::tailored);
  if (!context.has_loaded(tailored.source)) {
    if (gpu::Program general = program(gpu::Fit::general); context.has_met(general.source)) {
      return std::make_unique<KernelLaunch>(context, std::move(general), std::move(tailored));
    }
  }
  return std::make_unique<KernelLaunch>(context, std::move(tailored));
}

}  // namespace plait::cuda
