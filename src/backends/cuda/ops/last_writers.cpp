// For each position along an axis, the last of the indices that refer to it, by an atomic maximum.
#include "backends/cuda/ops/claims.hpp"
#include "compiler/lowering/kernel_builder.hpp"
#include "ops/support.hpp"

namespace plait::cuda {

/// The indices have been checked.
const std::string_view last_writers_source = R"(
extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    i64* writers, const i64* places, i64 count, i64 length, i64 inner, i64 size) {
  await_inputs();
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= count || u64(places[i]) >= size) return;
  const i64 line = i / inner, outer = line / length;
  atomicMax(writers + (outer * size + places[i]) * inner + (i - line * inner), line - outer * length);
}
)";

void lower_last_writers(const Call& call, Lowering& lowering, Context& context) {
  constexpr unsigned threads = 256;
  const Tensor& y = call.output();
  const Order order = row_major(y.ndim());
  const Operand places = lowering.read(call.input(0), DType::int64, order);
  const Operand writers = lowering.write(y, DType::int64, order);
  KernelBuilder fill(y.shape());
  fill.store(fill.constant(-1, DType::int64), writers);
  lowering.emit(make_launch(context, gpu::BoundedKernel{fill.finish(order)}), {}, {writers},
                "fill");

  const AroundAxis around(places.shape, call.axis());
  const std::int64_t count = element_count(places.shape);
  const gpu::Dispatch dispatch{.blocks = {static_cast<unsigned>(ceil_div(count, threads)), 1, 1},
                               .threads = {threads, 1, 1},
                               .arguments = {address_of(writers),
                                             address_of(places),
                                             {.value = count},
                                             {.value = around.length},
                                             {.value = around.inner},
                                             {.value = y.shape(call.axis())}}};
  lowering.emit(make_launch(context, gpu::Program{.source = std::string(last_writers_source),
                                                  .dispatches = {dispatch}}),
                {places, writers}, {writers});
}

}  // namespace plait::cuda
