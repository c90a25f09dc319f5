// Launching a kernel that plait compiles.
#include "backends/cuda/launch.hpp"

#include <algorithm>

#include "backends/cuda/dialect.hpp"

namespace plait::cuda {
namespace {

using gpu::Argument;
using gpu::BoundedKernel;

/// A smaller kernel finds its data in the cache, and is not worth a program of its own.
constexpr std::int64_t least_elements = 1 << 21;

/// Gives each thread a few pixels, in a large map over [pixels, channels] that loads several values
/// for each channel, as a batch norm does. A thread then loads and combines those values once.
/// Otherwise that would take longer than loading the pixels.
BoundedKernel hoist_channels(BoundedKernel kernel) {
  constexpr std::int64_t pixels = 4;
  constexpr std::int64_t fewest_loads = 2;
  const auto is_for_channels = [](const Access& access) { return access.strides == Strides{0, 1}; };
  const auto is_transposed = [](const Access& access) { return access.strides.back() > 1; };
  if (kernel.schedule != Kernel::Schedule::map || !kernel.bounds.empty() ||
      std::ranges::any_of(kernel.accesses, is_transposed) || kernel.extent[0] % pixels != 0 ||
      element_count(kernel.extent) < least_elements ||
      std::ranges::count_if(kernel.accesses, is_for_channels) < fewest_loads)
    return kernel;

  kernel.extent = {kernel.extent[0] / pixels, pixels, kernel.extent[1]};
  for (Access& access : kernel.accesses)
    access.strides.insert(access.strides.begin(), access.strides[0] * pixels);
  arrange(kernel, row_major(3), {1});
  return kernel;
}

/// Reverses the direction of a large reduction over outer axes. The far end is what the previous
/// launch left in the cache, and the near end is what the next launch starts with.
BoundedKernel sum_backwards(BoundedKernel kernel) {
  if (kernel.schedule != Kernel::Schedule::columns || !kernel.bounds.empty() ||
      element_count(kernel.extent) < least_elements)
    return kernel;
  for (Access& access : kernel.accesses) {
    std::int64_t& stride = access.strides[kernel.kept_axes];
    access.offset += (kernel.extent[kernel.kept_axes] - 1) * stride;
    stride = -stride;
  }
  return kernel;
}

std::int64_t value_of(const Argument& argument, const Frame& frame) {
  if (argument.buffer == Argument::in_graph) return frame.stream != main_stream() ? 1 : 0;
  const void* base = nullptr;
  if (argument.buffer >= 0) base = frame.buffers[argument.buffer];
  if (argument.buffer == Argument::scratch) base = frame.workspace;
  if (argument.buffer == Argument::bad_index) base = frame.bad_index;
  return reinterpret_cast<std::int64_t>(base) + argument.value;
}

class KernelLaunch : public StreamLaunch {
 public:
  /// Switches to the program `later`, if there is one, when it settles.
  KernelLaunch(Context& context, gpu::Program program, gpu::Program later = {})
      : context_(context),
        checks_indices_(std::ranges::count(program.dispatches[0].arguments, Argument::bad_index,
                                           &Argument::buffer) > 0),
        starts_early_(architecture(context.device()) >= hopper &&
                      program.source.find(dialect.await_inputs()) != std::string::npos),
        program_(std::move(program)),
        later_(std::move(later)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return program_.scratch_bytes; }
  [[nodiscard]] bool checks_indices() const override { return checks_indices_; }
  [[nodiscard]] std::string missing_source() const override {
    if (function_ != nullptr) return {};
    return is_batch_ ? batched(program_) : program_.source;
  }
  [[nodiscard]] bool settle() const override {
    if (later_.source.empty()) return false;
    program_ = std::exchange(later_, {});
    function_ = nullptr;
    return true;
  }

  void enqueue(const Frame& frame) const override {
    if (function_ == nullptr) load();
    if (is_batch_) return enqueue_batch(frame);
    for (const gpu::Dispatch& dispatch : program_.dispatches) {
      // The driver reads as many of each value's low bytes as its parameter has.
      std::vector<std::int64_t> values(dispatch.arguments.size());
      std::vector<void*> parameters(values.size());
      for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = value_of(dispatch.arguments[i], frame);
        parameters[i] = &values[i];
      }
      launch(dispatch, parameters.data(), frame.stream);
    }
  }

  /// A batch has a dispatch for each of its members, all of one program.
  bool absorb(const KernelLaunch& member) {
    const gpu::Program& own = final_program();
    const gpu::Program& other = member.final_program();
    const gpu::Dispatch& more = other.dispatches[0];
    if (checks_indices_ || own.parameters.empty() || own.source != other.source ||
        own.scratch_bytes + other.scratch_bytes > 0 || own.dispatches[0].threads != more.threads ||
        (own.dispatches.size() + 1) * (more.arguments.size() + 1) > batch_words)
      return false;
    std::ignore = settle();
    program_.dispatches.push_back(more);
    return is_batch_ = true;
  }

 private:
  [[nodiscard]] const gpu::Program& final_program() const {
    return later_.source.empty() ? program_ : later_;
  }

  void load() const {
    function_ = context_.kernel(missing_source());
    if (program_.dispatches[0].cluster > 0)
      PLAIT_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                 1);
    // Free this copy of the source: the Context has one, and a Model has thousands of launches.
    std::string().swap(program_.source);
    program_.parameters = std::vector<gpu::Parameter>();
  }

  void enqueue_batch(const Frame& frame) const {
    gpu::Dispatch whole{.blocks = {0, 1, 1}, .threads = program_.dispatches[0].threads};
    std::vector<std::int64_t> table;
    for (const gpu::Dispatch& member : program_.dispatches) {
      table.push_back(std::exchange(whole.blocks[0], whole.blocks[0] + member.blocks[0]));
      for (const Argument& argument : member.arguments) table.push_back(value_of(argument, frame));
    }
    table.resize(batch_words);
    auto members = static_cast<int>(program_.dispatches.size());
    launch(whole, std::array<void*, 2>{table.data(), &members}.data(), frame.stream);
  }

  void launch(const gpu::Dispatch& dispatch, void** parameters, CUstream stream) const {
    CUlaunchAttribute manner{};
    if (dispatch.is_cooperative) {
      manner.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      manner.value.cooperative = 1;
    } else if (dispatch.cluster > 0) {
      manner.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      manner.value.clusterDim = {dispatch.cluster, 1, 1};
    } else if (starts_early_) {
      manner.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      manner.value.programmaticStreamSerializationAllowed = 1;
    }
    const CUlaunchConfig config{.gridDimX = dispatch.blocks[0],
                                .gridDimY = dispatch.blocks[1],
                                .gridDimZ = dispatch.blocks[2],
                                .blockDimX = dispatch.threads[0],
                                .blockDimY = dispatch.threads[1],
                                .blockDimZ = dispatch.threads[2],
                                .sharedMemBytes = 0,
                                .hStream = stream,
                                .attrs = &manner,
                                .numAttrs = manner.id != CU_LAUNCH_ATTRIBUTE_IGNORE ? 1U : 0U};
    PLAIT_CUDA(cuLaunchKernelEx, &config, function_, parameters, nullptr);
  }

  Context& context_;
  bool checks_indices_;
  bool starts_early_;
  bool is_batch_ = false;
  // The context's lock is held while these are used or tuned.
  mutable gpu::Program program_;
  mutable gpu::Program later_;
  mutable CUfunction function_ = nullptr;
};

class ProvisionalLaunch : public StreamLaunch {
 public:
  ProvisionalLaunch(std::unique_ptr<StreamLaunch> first, FindLaunch better)
      : launch_(std::move(first)), better_(std::move(better)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return launch_->workspace_bytes(); }
  [[nodiscard]] std::string missing_source() const override { return launch_->missing_source(); }
  [[nodiscard]] bool settle() const override {
    std::unique_ptr<StreamLaunch> found = better_ ? std::exchange(better_, {})() : nullptr;
    if (!found) return false;
    launch_ = std::move(found);
    return true;
  }
  void enqueue(const Frame& frame) const override { launch_->enqueue(frame); }

 private:
  mutable std::unique_ptr<StreamLaunch> launch_;
  mutable FindLaunch better_;
};

class HostStreamLaunch : public StreamLaunch {
 public:
  HostStreamLaunch(int buffer, std::function<void(Region)> work)
      : buffer_(buffer), work_(std::move(work)) {}

  [[nodiscard]] Participant participant() const override { return Participant::host; }
  void enqueue(const Frame& frame) const override {
    Storage place;
    place.address = frame.buffers[buffer_];
    work_({&place});
  }

 private:
  int buffer_;
  std::function<void(Region)> work_;
};

}  // namespace

std::unique_ptr<StreamLaunch> make_provisional(std::unique_ptr<StreamLaunch> first,
                                               FindLaunch better) {
  return std::make_unique<ProvisionalLaunch>(std::move(first), std::move(better));
}

std::unique_ptr<StreamLaunch> make_host_launch(int buffer, std::function<void(Region)> work) {
  return std::make_unique<HostStreamLaunch>(buffer, std::move(work));
}

std::unique_ptr<StreamLaunch> make_launch(Context& context, gpu::Program program) {
  return std::make_unique<KernelLaunch>(context, std::move(program));
}

std::unique_ptr<StreamLaunch> make_user_launch(Context& context, gpu::Program program) {
  if (program.source.find(program.entry) == std::string::npos)
    fail("the source has no kernel \"{}\"", program.entry);
  program.source =
      fmt::format("#define {} plait_kernel\n#line 1\n{}", program.entry, program.source);
  context.kernel(program.source);
  return make_launch(context, std::move(program));
}

// As a sequence grows, the alignment of its rows keeps changing, and with that the tailored
// program. So a second variant of a kernel is compiled only for shapes that recur.
std::unique_ptr<StreamLaunch> make_launch(Context& context, const gpu::BoundedKernel& kernel) {
  const gpu::Machine machine{context.multiprocessors()};
  const auto general = [&] { return gpu::generate(kernel, dialect, machine, gpu::Fit::general); };
  if (element_count(kernel.extent) <= gpu::tiny_kernel) return make_launch(context, general());
  gpu::Program tailored = gpu::generate(hoist_channels(sum_backwards(kernel)), dialect, machine);
  if (!context.is_known(tailored.source)) {
    if (gpu::Program first = general(); context.has_met(first.source))
      return std::make_unique<KernelLaunch>(context, std::move(first), std::move(tailored));
  }
  context.make_known(tailored.source);
  return make_launch(context, std::move(tailored));
}

bool absorb(Launch& earlier, const Launch& later) {
  auto* const batch = dynamic_cast<KernelLaunch*>(&earlier);
  const auto* const member = dynamic_cast<const KernelLaunch*>(&later);
  return batch != nullptr && member != nullptr && batch->absorb(*member);
}

}  // namespace plait::cuda
