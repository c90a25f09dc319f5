// The plug-in's entry: NVIDIA GPUs as Targets.
#include <algorithm>
#include <array>

#include "backends/cuda/launch.hpp"
#include "backends/cuda/libraries/nccl.hpp"
#include "backends/cuda/libraries/nvrtc.hpp"
#include "backends/cuda/ops/claims.hpp"
#include "backends/fork.hpp"
#include "backends/gpu/ops/claims.hpp"
#include "backends/gpu/user_kernel.hpp"
#include "backends/plugin.hpp"
#include "ops/indexing/overwrite.hpp"
#include "ops/network/attention.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"
#include "plait/interop.hpp"

namespace plait::cuda {
namespace {

/// Each buffer takes a pointer and its strides out of the 4 KiB limit on a kernel's parameters.
constexpr std::size_t kernel_buffers = 32;

/// About the number of launches in one layer of a training step.
constexpr std::size_t overlapping_steps = 24;
/// With more, intermediate results would leave the cache.
constexpr std::size_t overlapping_bytes = 8 << 20;

DeviceInfo info_of(CUdevice device) {
  std::size_t bytes = 0;
  PLAIT_CUDA(cuDeviceTotalMem, &bytes, device);
  return {fmt::format("cuda:{}", device), name_of(device), bytes, true};
}

bool is_convolution(const Op* op) {
  return op == &convolution_op || op == &convolution_input_gradient_op ||
         op == &convolution_weight_gradient_op;
}

class CudaTarget : public Target {
 public:
  explicit CudaTarget(CUdevice device)
      : Target(info_of(device)), device_(device), architecture_(architecture(device)) {}

  std::shared_ptr<Storage> allocate(std::size_t bytes) override {
    return context().allocate(bytes);
  }

  void upload(std::span<const std::byte> source, Region destination) override {
    context().upload(source, destination.address());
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

  // DLPack's numbers for the two default streams are the driver's own handles for them.
  void order_streams(std::intptr_t earlier, std::intptr_t later) override {
    const Context::Scope scope(context());
    const Owned<CUevent> sent = context().make_event();
    if (earlier == every_stream) {
      CUcontext current = nullptr;
      PLAIT_CUDA(cuCtxGetCurrent, &current);
      PLAIT_CUDA(cuCtxRecordEvent, current, sent.get());
    } else {
      PLAIT_CUDA(cuEventRecord, sent.get(), reinterpret_cast<CUstream>(earlier));
    }
    PLAIT_CUDA(cuStreamWaitEvent, reinterpret_cast<CUstream>(later), sent.get(), 0);
  }

  [[nodiscard]] Limits limits() const override {
    return {.kernel_buffers = kernel_buffers,
            .alignment = library_alignment,
            .is_bound_by_traffic = true,
            .overlapping_steps = overlapping_steps,
            .overlapping_bytes = overlapping_bytes,
            .lends_variables = true,
            .splits_reductions = true,
            .gains_from_merging = true};
  }

  [[nodiscard]] bool claims(const Call& call, DType dtype) const override {
    const Op* const op = call.output().node().op;
    if (op == &matmul_op) return claims_matmul(call, dtype);
    if (op == &code_matmul_op) return claims_code_matmul(call, architecture_, libraries());
    if (op == &block_product_op) return claims_block_matvec(call);
    if (is_convolution(op)) return claims_convolution(call, dtype, libraries());
    if (is_attention(call.output())) return claims_attention(call, dtype, architecture_);
    if (is_recurrence(call.output())) return claims_recurrence(call, dtype, context());
    if (op == &max_pool_gradient_op) return claims_max_pool_gradient(call, dtype);
    if (op == &avg_pool_op) return gpu::has_one_divisor(call);
    return op == &max_pool_op || op == &last_writers_op || op == &user_kernel_op ||
           gpu::has_template(call);
  }

  [[nodiscard]] bool may_follow(const Call& claimed, const Tensor& next) const override {
    static constexpr std::array in_libraries{&add_op, &relu_op, &gelu_op, &gelu_tanh_op};
    const Op* const op = claimed.output().node().op;
    if (op == &max_pool_op || op == &avg_pool_op ||
        (op == &convolution_op && is_generated(claimed)))
      return true;
    if (op == &block_product_op) return is_op(next, add_op);
    // cuDNN fuses nothing into a gradient, so only one that is a matmul has an epilogue.
    const bool is_matmul =
        op == &matmul_op || (op == &convolution_input_gradient_op &&
                             claimed.input(1).size() == claimed.shape(1)[0] * claimed.shape(1)[1]);
    return (is_matmul || op == &convolution_op) &&
           std::ranges::count(in_libraries, next.node().op) > 0;
  }

  void lower(const Call& call, Lowering& lowering) override {
    const Op* const op = call.output().node().op;
    if (op == &matmul_op) return lower_matmul(call, lowering, libraries());
    if (op == &code_matmul_op) return lower_code_matmul(call, lowering, libraries());
    if (op == &block_product_op) return lower_block_matvec(call, lowering, context());
    if (is_convolution(op)) return lower_convolution(call, lowering, libraries());
    if (is_attention(call.output())) return lower_attention(call, lowering, libraries());
    if (is_recurrence(call.output())) return lower_recurrence(call, lowering, context());
    if (op == &max_pool_gradient_op) return lower_max_pool_gradient(call, lowering, libraries());
    if (op == &last_writers_op) return lower_last_writers(call, lowering, context());
    if (gpu::has_template(call)) {
      const auto load = [this](const gpu::Program& program) {
        return make_launch(context(), program);
      };
      return gpu::lower_template(call, lowering, {dialect, {context().multiprocessors()}, load});
    }
    if (op == &user_kernel_op) {
      return gpu::lower_user_kernel(
          call, lowering,
          [this](const gpu::Program& program) { return make_user_launch(context(), program); },
          compiler_of(context()));
    }
    gpu::lower_pool(call, lowering, compiler_of(context()));
  }

  void lower_exchange(const Call& call, Lowering& lowering) override {
    if (opened().nccl.is_usable()) return opened().nccl.lower(call, lowering);
    Target::lower_exchange(call, lowering);
  }

  std::unique_ptr<Launch> compile(const Kernel& kernel) override {
    return make_launch(context(), gpu::BoundedKernel{kernel});
  }

  bool absorb(Launch& earlier, const Launch& later) const override {
    return cuda::absorb(earlier, later);
  }

  std::unique_ptr<Launch> call_host(int buffer, std::function<void(Region)> work) override {
    return make_host_launch(buffer, std::move(work));
  }

  std::unique_ptr<Executor> make_executor(const Plan& plan) override {
    return opened_.guard(cuda::make_executor(context(), plan));
  }

 private:
  struct Opened {
    explicit Opened(CUdevice device) : context(device) {}

    Context context;
    Libraries libraries{context};
    Nccl nccl{context};
  };

  Opened& opened() const { return opened_.open(device_); }
  Context& context() const { return opened().context; }
  Libraries& libraries() const { return opened().libraries; }

  CUdevice device_;
  int architecture_;
  Lazy<Opened> opened_{info().name};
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
