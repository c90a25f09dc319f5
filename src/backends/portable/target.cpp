#include "backends/portable/target.hpp"

#include <algorithm>
#include <bit>

#include "backends/fork.hpp"
#include "backends/gpu/codegen.hpp"
#include "backends/gpu/ops/claims.hpp"
#include "backends/gpu/user_kernel.hpp"
#include "backends/portable/claims.hpp"
#include "backends/portable/executor.hpp"
#include "core/support/environment.hpp"
#include "ops/records.hpp"

namespace plait::portable {
namespace {

/// More would save little traffic, and fill the 1 KiB that OpenCL promises for parameters.
constexpr std::size_t most_kernel_buffers = 12;
/// Every GPU can run a block of this size at full speed, if it can at all.
constexpr unsigned largest_block = 256;
/// Registers for eight elements would cost more than they save, and so would shared memory.
constexpr int widest_vector = 4;
constexpr std::size_t least_alignment = 256;

bool computes_in_float64(const Kernel& kernel, const Instruction& instruction) {
  using enum Instruction::Kind;
  std::vector dtypes{instruction.dtype};
  for (const int operand : instruction.operands) {
    if (operand >= 0) dtypes.push_back(kernel.code[operand].dtype);
  }
  if (instruction.access >= 0) dtypes.push_back(kernel.accesses[instruction.access].dtype);
  const bool only_moves =
      instruction.kind != scalar && instruction.kind != reduce && instruction.kind != scatter;
  return std::ranges::count(dtypes, DType::float64) > 0 &&
         !(only_moves && std::ranges::all_of(dtypes, is_floating));
}

class PortableTarget final : public Target {
 public:
  explicit PortableTarget(Adapter adapter)
      : Target(adapter.traits.info), adapter_(std::move(adapter)) {}

  std::shared_ptr<Storage> allocate(std::size_t bytes) override {
    return context().allocate(bytes);
  }
  void upload(std::span<const std::byte> source, Region destination) override {
    context().upload(source, destination);
  }
  void download(Region source, std::span<std::byte> destination) override {
    context().download(source, destination);
  }
  void copy(Region source, Region destination, std::size_t bytes) override {
    context().copy(source, destination, bytes);
  }
  void synchronize() override { context().synchronize(); }

  [[nodiscard]] Limits limits() const override {
    // One buffer is for bad indices, and one for an epilogue that reads the result.
    return {.kernel_buffers = std::min(adapter_.traits.machine.buffers - 2, most_kernel_buffers),
            .alignment = adapter_.traits.alignment,
            .is_bound_by_traffic = true,
            .splits_reductions = true,
            .gains_from_merging = true};
  }

  [[nodiscard]] bool claims(const Call& call, DType dtype) const override {
    const Op* const op = call.output().node().op;
    // Where float64 is lacking, the definition of a scan reports that.
    if (gpu::has_template(call)) return dtype != DType::float64 || info().has_float64;
    return op == &max_pool_op || op == &user_kernel_op || claims_gemm(call, dtype);
  }

  void lower(const Call& call, Lowering& lowering) override {
    const Op* const op = call.output().node().op;
    const gpu::Compile generated = std::bind_front(&PortableTarget::launch_of, this);
    if (op == &max_pool_op) return gpu::lower_pool(call, lowering, generated);
    if (op == &convolution_op && is_depthwise(call))
      return gpu::lower_depthwise(call, lowering, generated);
    const auto load = [](const gpu::Program& program) {
      return make_launch([program](bool) { return program; });
    };
    if (op == &user_kernel_op) return gpu::lower_user_kernel(call, lowering, load, generated);
    if (gpu::has_template(call))
      return gpu::lower_template(call, lowering,
                                 {*adapter_.dialect, adapter_.traits.machine, load});
    lower_gemm(call, lowering, *adapter_.dialect, opened().tuner, generated);
  }

  std::unique_ptr<Launch> compile(const Kernel& kernel) override { return launch_of({kernel}); }

  std::unique_ptr<Executor> make_executor(const Plan& plan) override {
    return opened_.guard(portable::make_executor(context(), plan));
  }

 private:
  struct Opened {
    explicit Opened(const Adapter& adapter) : context(adapter) {}

    Context context;
    Tuner tuner{context};
  };

  Opened& opened() { return opened_.open(adapter_); }
  Context& context() { return opened().context; }

  [[nodiscard]] std::unique_ptr<Launch> launch_of(const gpu::BoundedKernel& kernel) const {
    if (!info().has_float64 &&
        std::ranges::any_of(kernel.code, std::bind_front(computes_in_float64, std::cref(kernel))))
      fail("{} cannot compute in float64; use float32", info().name);
    if (!adapter_.traits.machine.has_long_indices &&
        gpu::choose_index_dtype(kernel) != DType::int32)
      fail("{} cannot index a tensor of {} elements", info().name, element_count(kernel.extent));
    return make_launch([this, kernel](bool may_move_vectors) {
      const gpu::Fit large = may_move_vectors ? gpu::Fit::tailored : gpu::Fit::general;
      return gpu::generate(
          kernel, *adapter_.dialect, adapter_.traits.machine,
          element_count(kernel.extent) <= gpu::tiny_kernel ? gpu::Fit::universal : large);
    });
  }

  Adapter adapter_;
  Lazy<Opened> opened_{info().name};
};

}  // namespace

bool keeps_to_baseline() { return environment("PLAIT_BASELINE") == "1"; }

void add_targets(std::vector<Adapter> adapters, Targets& targets) {
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) {
    return std::pair(adapter.traits.info.is_emulated, !adapter.traits.is_discrete);
  });
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    Traits& traits = adapters[i].traits;
    traits.info.name += fmt::format(":{}", i);
    traits.info.is_gpu = true;
    traits.machine.block = std::bit_floor(std::min<unsigned>(traits.machine.block, largest_block));
    traits.machine.widest_vector = widest_vector;
    traits.alignment = std::max(traits.alignment, least_alignment);
    targets.push_back(std::make_unique<PortableTarget>(std::move(adapters[i])));
  }
}

}  // namespace plait::portable
