// The plug-in's entry: NVIDIA GPUs as Targets.
#include <array>

#include "backends/cuda/claims.hpp"
#include "backends/cuda/executor.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/gpu/user_kernel.hpp"
#include "backends/plugin.hpp"
#include "ops/records.hpp"

namespace plait::cuda {
namespace {

/// Each takes a pointer and its strides out of the 4 KiB that a kernel's parameters may fill.
constexpr std::size_t kernel_buffers = 32;
/// As cudaMalloc aligns, which NVIDIA's libraries are tuned for.
constexpr std::size_t arena_alignment = 256;

DeviceInfo info_of(CUdevice device) {
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  PLAIT_CUDA(cuDeviceGetName, name.data(), name.size(), device);
  PLAIT_CUDA(cuDeviceTotalMem, &bytes, device);
  return {fmt::format("cuda:{}", device), name.data(), bytes, true};
}

class CudaTarget : public Target {
 public:
  explicit CudaTarget(CUdevice device)
      : Target(info_of(device)), device_(device), architecture_(architecture(device)) {}

  std::shared_ptr<Storage> allocate(std::size_t bytes) override {
    return context().allocate(bytes);
  }

  void upload(std::span<const std::byte> source, Region destination) override {
    const Context::Scope scope(context());
    PLAIT_CUDA(cuMemcpyHtoD, device_pointer(destination.address()), source.data(), source.size());
  }
  void download(Region source, std::span<std::byte> destination) override {
    const Context::Scope scope(context());
    PLAIT_CUDA(cuMemcpyDtoH, destination.data(), device_pointer(source.address()),
               destination.size());
  }
  void copy(Region source, Region destination, std::size_t bytes) override {
    const Context::Scope scope(context());
    PLAIT_CUDA(cuMemcpyDtoDAsync, device_pointer(destination.address()),
               device_pointer(source.address()), bytes, main_stream());
  }
  void synchronize() override {
    const Context::Scope scope(context());
    PLAIT_CUDA(cuStreamSynchronize, main_stream());
  }

  [[nodiscard]] Limits limits() const override { return {kernel_buffers, arena_alignment}; }

  [[nodiscard]] bool claims(const Call& call, DType dtype) const override {
    const Op* const op = call.output().node().op;
    if (op == &matmul_op) return claims_matmul(call, dtype);
    if (op == &convolution_op) return claims_convolution(call, dtype);
    if (op == &attention_op) return claims_attention(call, dtype, architecture_);
    return op == &max_pool_op || op == &user_kernel_op;
  }

  void lower(const Call& call, Lowering& lowering) override {
    const Op* const op = call.output().node().op;
    if (op == &matmul_op) return lower_matmul(call, lowering, libraries());
    if (op == &convolution_op) return lower_convolution(call, lowering, libraries());
    if (op == &attention_op) return lower_attention(call, lowering, libraries());
    if (op == &user_kernel_op) {
      return gpu::lower_user_kernel(
          call, lowering,
          [this](const gpu::Program& program) { return make_launch(context(), program); },
          [this](const gpu::BoundedKernel& kernel) { return make_launch(context(), kernel); });
    }
    lower_max_pool(call, lowering, libraries());
  }

  std::unique_ptr<Launch> compile(const Kernel& kernel) override {
    return make_launch(context(), gpu::BoundedKernel{kernel});
  }

  std::unique_ptr<Executor> make_executor(const Plan& plan) override {
    return cuda::make_executor(context(), plan);
  }

 private:
  /// A context takes time and memory, so a device that is only listed gets none.
  Libraries& libraries() {
    const std::scoped_lock lock(opening_);
    if (!libraries_) libraries_.emplace(context_.emplace(device_));
    return *libraries_;
  }
  Context& context() { return libraries().context(); }

  CUdevice device_;
  int architecture_;
  std::mutex opening_;
  std::optional<Context> context_;
  std::optional<Libraries> libraries_;
};

void start_driver() {
  int version = 0;
  PLAIT_CUDA(cuDriverGetVersion, &version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail("the NVIDIA driver supports CUDA {}, but plait was built with CUDA {}", version / 1000,
         CUDA_VERSION / 1000);
  }
  if (const CUresult status = PLAIT_FUNCTION(driver, cuInit)(0); status != CUDA_SUCCESS) {
    fail("the NVIDIA driver cannot start: {}", describe(status));
  }
}

}  // namespace
}  // namespace plait::cuda

extern "C" void plait_open_devices(plait::Targets& devices) {
  using namespace plait::cuda;
  start_driver();
  const int oldest = oldest_architecture();
  int count = 0;
  PLAIT_CUDA(cuDeviceGetCount, &count);
  const std::size_t before = devices.size();
  // CUDA numbers its devices from the fastest.
  for (int i = 0; i < count; ++i) {
    CUdevice device = 0;
    PLAIT_CUDA(cuDeviceGet, &device, i);
    if (architecture(device) >= oldest) devices.push_back(std::make_unique<CudaTarget>(device));
  }
  if (devices.size() == before) {
    plait::fail("no GPU has compute capability {}.{} or above", oldest / 10, oldest % 10);
  }
}
