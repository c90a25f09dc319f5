// Whether attention that left out its mask, or its treatment of NaN, has the right result anyway.
#include "backends/cuda/ops/claims.hpp"

namespace plait::cuda {
namespace {

/// The first launch has no work, and only sets `is_wrong` to what is `known`, or clears it. Any NaN
/// or infinity among the values reaches the result of the last query, which sees all keys.
constexpr std::string_view check_kernel = R"(
extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    int* is_wrong, const int* known, const T* result, i64 vectors, const Mask* mask, i64 mask_batch, i64 mask_row,
    i64 mask_rows, int length) {
  await_inputs();
  if (vectors + mask_rows == 0) *is_wrong = known ? *known : 0;
  bool is_right = true;
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
    float values[8];
    load_vector(values, result + 8 * i);
#pragma unroll
    for (const float value : values) is_right &= value - value == 0;
  }
  for (i64 i = blockIdx.x; i < mask_rows; i += gridDim.x) {
    const int query = i % length;
    const Mask* const shifts = mask + i / length * mask_batch + query * mask_row;
#pragma unroll 8
    for (int key = threadIdx.x; key < length; key += blockDim.x) {
      const float shift = shifts[key];
      is_right &= key <= query ? shift == 0 : shift <= -1e30F;
    }
  }
  if (!is_right) *is_wrong = 1;
}
)";

/// Any operand but the first may be undefined.
gpu::Program check_of(const Operand& is_wrong, const Operand& known, const Operand& result,
                      const Operand& mask, const Context& context) {
  constexpr unsigned threads = 256;
  constexpr unsigned blocks_per_multiprocessor = 8;
  constexpr std::int64_t vector = 8;
  const Strides strides = mask.defined() ? mask.layout.strides : Strides(4);
  const std::int64_t length = mask.defined() ? mask.shape[2] : 0;
  const auto dispatch = [&](unsigned blocks, std::int64_t vectors, std::int64_t mask_rows) {
    return gpu::Dispatch{.blocks = {blocks, 1, 1},
                         .threads = {threads, 1, 1},
                         .arguments = {address_of(is_wrong),
                                       address_of(known),
                                       address_of(result),
                                       {.value = vectors},
                                       address_of(mask),
                                       {.value = strides[0]},
                                       {.value = strides[2]},
                                       {.value = mask_rows},
                                       {.value = length}}};
  };
  return {.source = attention_check_source(result.dtype, mask.dtype),
          .dispatches = {dispatch(1, 0, 0),
                         dispatch(blocks_per_multiprocessor * context.multiprocessors(),
                                  result.defined() ? element_count(result.shape) / vector : 0,
                                  strides[0] != 0 ? mask.shape[0] * length : length)}};
}

}  // namespace

std::string attention_check_source(DType dtype, DType mask) {
  return fmt::format("using T = {};\nusing Mask = {};{}", type_of(dtype), type_of(mask),
                     check_kernel);
}

Operand emit_attention_check(const Operand& result, const Tensor& source, const Operand& mask,
                             Lowering& lowering, Context& context) {
  // A constant mask is checked once.
  const auto check_now = [&](const Tensor& value) {
    const Tensor shifts = value.strides().back() == 1 ? value : value.contiguous();
    Tensor verdict = allocate_tensor({1}, DType::int32, value.device());
    const Operand given{1, shifts.dtype(), shifts.shape(), {shifts.strides()}};
    run_now(check_of({0, DType::int32}, {}, {}, given, context), {verdict, shifts}, context);
    return verdict;
  };
  const bool is_constant = source.defined() && lowering.is_fixed(source);
  const Operand known =
      is_constant ? lowering.read_packed(source, "not causal", check_now) : Operand();
  Operand is_wrong = lowering.scratch({1}, DType::int32);
  lowering.emit(make_launch(context, check_of(is_wrong, known, result,
                                              is_constant ? Operand() : mask, context)),
                {known, result, mask}, {is_wrong}, "check");
  return is_wrong;
}

}  // namespace plait::cuda
