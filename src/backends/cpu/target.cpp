#include "backends/cpu/target.hpp"

#include <algorithm>
#include <chrono>

#include "backends/cpu/interpreter/interpreter.hpp"
#include "backends/cpu/launch.hpp"
#include "backends/cpu/memory.hpp"
#include "backends/cpu/threads.hpp"
#include "core/support/interrupt.hpp"
#include "core/tensor/convert.hpp"
#include "ops/control/exchange.hpp"
#include "ops/convolution/window.hpp"
#include "ops/indexing/nonzero.hpp"
#include "ops/indexing/overwrite.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "ops/reduction/scans.hpp"
#include "ops/reduction/softmax.hpp"
#include "ops/reduction/sorting.hpp"
#include "ops/resampling/sampling.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"

namespace plait::cpu {
namespace {

/// Up to this many elements, an eager op runs its reference kernel: finding its Plan would take
/// longer.
constexpr std::int64_t most_reference_elements = 64;
/// The depthwise weight gradient adds the terms of a row one after another.
constexpr std::int64_t longest_row = 4096;
/// A quarter of the cache that a group of cores commonly shares.
constexpr std::size_t most_cached_bytes = 8 << 20;

/// Runs an op's reference kernel as a step. Unlike the others, such a step allocates.
void lower_to_reference(const Call& call, Lowering& lowering) {
  std::vector<Operand> inputs;
  for (const Tensor& x : call.inputs()) inputs.push_back(lowering.read(x, x.dtype()));
  const Tensor& y = call.output();
  const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));
  lowering.emit(launch(reference_kernel(call, inputs, result)), inputs, {result});
}

using Lower = void (*)(const Call&, Lowering&);

/// Whether this mean is over the pixels of an image that has enough channels to fill vectors, and
/// that comes from a convolution through element-wise ops at most, and so has its channels last.
bool is_image_mean(const Call& call) {
  constexpr std::int64_t fewest_channels = 8;
  constexpr int most_ops_between = 8;
  Tensor x = call.input(0);
  if (x.ndim() < 3 || x.shape(1) < fewest_channels || call.axes() != axes_between(2, x.ndim()))
    return false;
  for (int i = 0; i < most_ops_between && x.node().op != nullptr && x.node().op->is_scalar() &&
                  !x.node().has_data();
       ++i)
    x = *std::ranges::max_element(x.node().inputs, {}, &Tensor::size);
  return is_op(x, convolution_op);
}

/// Whether its windows are too large for the pooling kernel, which adds one term after another.
bool is_long_average(const Call& call) {
  constexpr std::int64_t most_terms = 1024;
  std::int64_t terms = 1;
  for (const WindowAxis& axis : window_of(call)) {
    // The definition would have to write out all that padding.
    if (axis.span() > 2 * axis.input) return false;
    terms *= axis.size;
  }
  return terms > most_terms;
}

/// Whether the op's axis is the last, and so long that a kernel for one row beats a fused one.
bool has_long_rows(const Call& call) {
  constexpr std::int64_t shortest_row = 64;
  return call.axis() == call.output().ndim() - 1 && call.output().shape(-1) >= shortest_row;
}

/// The depthwise kernels make vectors of channels, so they need several.
bool has_depthwise_vectors(const Call& call) { return is_depthwise(call) && call.shape(0)[1] > 1; }

/// Null for an op that is left to the compiler to decompose or fuse.
Lower lowering_for(const Call& call) {
  const Tensor& y = call.output();
  const Op* op = y.node().op;
  if (op == &matmul_op && is_matrix_times_vector(call)) return nullptr;
  if (op == &block_product_op) return lower_block_product;
  if (op == &lookup_op) return lower_lookup;
  if (op == &max_pool_op && y.dtype() == DType::uint8 && y.ndim() <= 4)
    return lower_max_pool_of_codes;
  if (op == &integer_product_op && convolves(call) && has_depthwise_vectors(call))
    return claims_integer_depthwise(call) ? lower_integer_depthwise : nullptr;
  if (op == &integer_product_op) return claims_integer_gemm(call) ? lower_integer_gemm : nullptr;
  if (y.dtype() == real || is_half(y.dtype())) {
    const bool has_few_axes = y.ndim() <= 5;
    if (op == &matmul_op) return lower_matmul;
    if (op == &convolution_op)
      return has_depthwise_vectors(call) && has_few_axes ? lower_window : lower_convolution;
    if (op == &grid_sample_op && claims_grid_sample(call)) return lower_grid_sample;
    if (op == &log_softmax_op && has_long_rows(call)) return lower_log_softmax;
    if (op == &max_pool_op && has_few_axes) return lower_window;
    if (op == &avg_pool_op && has_few_axes && !is_long_average(call)) return lower_window;
    if (op == &max_pool_gradient_op && y.ndim() <= 4) return lower_max_pool_gradient;
    // With one channel in each of several groups, a GEMM would fill one lane of each vector.
    if (op == &convolution_weight_gradient_op &&
        (y.shape(1) > 1 || call.attr<std::int64_t>("groups") < y.shape(0)))
      return lower_weight_gradient;
    if (op == &convolution_weight_gradient_op && has_few_axes &&
        call.shape(1).back() <= longest_row)
      return lower_depthwise_weight_gradient;
    if (op == &mean_op && is_image_mean(call)) return lower_image_mean;
    if (op == &softmax_op && call.axis() == y.ndim() - 1) return lower_softmax;
    if (op == &layer_norm_op || op == &rms_norm_op) return lower_layer_norm;
    if (op == &attention_op) return lower_attention;
    if (is_recurrence(y) && is_projected_standard_cell(call)) return lower_recurrence;
  }
  if (is_sort(y) && claims_sort(call)) return lower_sort;
  if (is_scan(y)) return lower_scan;
  if (op == &count_true_op) return lower_count_true;
  if (op == &locate_true_op) return lower_locate_true;
  if (op == &matmul_op) return lower_plain_matmul;
  if (op == &last_writers_op) return lower_last_writers;
  if (op == &overwrite_op) return lower_overwrite;
  if (op == &random_op) return lower_random;
  return op == &argsort_op ? lower_to_reference : nullptr;
}

class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(const Plan& plan) : plan_(plan) {}

  void run(Buffers buffers) override {
    World* const world = joined_world();
    // Not interruptible if it assigns variables in place, or other ranks await its collectives.
    const Interruptible span(plan_.assigned.empty() && !has_other_ranks());
    for (const PlanStep& step : plan_.steps) {
      Interruptible::poll();
      run(step, buffers);
      if (world != nullptr) world->advance();
    }
  }

  void profile(Buffers buffers, std::span<double> seconds) override {
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      run(plan_.steps[i], buffers);
      seconds[i] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }

 private:
  static void run(const PlanStep& step, Buffers buffers) {
    try {
      static_cast<const HostLaunch&>(*step.launch).run(buffers);
    } catch (const Error& error) {
      fail_at(step.origin.get(), error.what());
    }
  }

  const Plan& plan_;
};

class HostTarget final : public Target {
 public:
  HostTarget() : Target(open_machine()) {}

  std::shared_ptr<Storage> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void upload(std::span<const std::byte> source, Region destination) override {
    // Most of a large copy's time goes into touching new pages.
    constexpr std::int64_t bytes_in_a_task = 256 << 10;
    parallel_parts(std::ssize(source), bytes_in_a_task, [&](std::int64_t first, std::int64_t last) {
      std::ranges::copy(source.subspan(first, last - first), destination.address() + first);
    });
  }
  void download(Region source, std::span<std::byte> destination) override {
    std::copy_n(source.address(), destination.size(), destination.data());
  }
  void copy(Region source, Region destination, std::size_t bytes) override {
    download(source, {destination.address(), bytes});
  }
  void synchronize() override {}
  void trim() override { trim_host_memory(); }

  void evaluate(const Tensor& result) override {
    Node& node = result.node();
    const auto is_small = [](const Tensor& x) { return x.size() <= most_reference_elements; };
    const bool small = is_small(result) && std::ranges::all_of(node.inputs, is_small);
    if (node.op->reference != nullptr && (small || ReferenceScope::active())) {
      node.data = {allocate_host(byte_size(result.dtype(), result.size())),
                   {dense_strides(result.shape())}};
      node.op->reference(Call(result), result);
    } else if (ReferenceScope::active() && node.op != &exchange_op) {
      const NoGrad no_grad;
      node.data = node.op->decompose(Call(result)).node().data;
    } else {
      Target::evaluate(result);
    }
  }

  [[nodiscard]] Limits limits() const override {
    return {.kernel_buffers = Interpreter::most_accesses,
            .cached_bytes = most_cached_bytes,
            .works_in_place = true,
            .multiplies_codes = true};
  }
  [[nodiscard]] bool claims(const Call& call, DType dtype) const override {
    // Only its definition shows mixed precision that the grid must stay float32.
    if (is_op(call.output(), grid_sample_op) && dtype != call.output().dtype()) return false;
    return lowering_for(call) != nullptr;
  }
  /// Codes have no epilogue. The ops after them do better in the kernel that uses them.
  [[nodiscard]] bool may_follow(const Call& claimed, const Tensor& /*next*/) const override {
    return is_floating(claimed.output().dtype());
  }
  void lower(const Call& call, Lowering& lowering) override { lowering_for(call)(call, lowering); }

  std::unique_ptr<Launch> compile(const Kernel& kernel) override {
    if (std::unique_ptr<Launch> shuffle = compile_shuffle(kernel)) return shuffle;
    if (kernel.code.back().kind == Instruction::Kind::put) return compile_put(kernel);
    return launch(
        [interpreter = Interpreter(kernel)](Buffers buffers) { interpreter.run(buffers); });
  }

  std::unique_ptr<Executor> make_executor(const Plan& plan) override {
    return std::make_unique<HostExecutor>(plan);
  }
};

}  // namespace

std::function<void(Buffers)> reference_kernel(const Call& call, const std::vector<Operand>& inputs,
                                              const Operand& result) {
  const Node& original = call.output().node();
  return [inputs, result, op = original.op, attributes = original.attributes](Buffers buffers) {
    const auto view = [&](const Operand& x) {
      return from_memory(x.address(buffers), x.shape, x.dtype, {.strides = x.layout.strides});
    };
    const Tensor node = view(result);
    node.node().op = op;
    node.node().attributes = attributes;
    std::ranges::transform(inputs, std::back_inserter(node.node().inputs), view);
    op->reference(Call(node), node);
  };
}

Target& target() {
  // Never destroyed: tensors may outlive every static object.
  static auto* host = new HostTarget;
  return *host;
}

}  // namespace plait::cpu
