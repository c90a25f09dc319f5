// Attention in half precision and its gradients, each as one launch that never stores the scores.
// Lengths are arguments of the kernel, so a new length needs no compilation.
#include "ops/network/attention.hpp"

#include <algorithm>

#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"

namespace plait::cuda {
namespace {

/// The first architecture with the instructions that the kernel uses.
constexpr int ampere = 80;
/// A larger head would not fit into a warp's registers.
constexpr std::int64_t largest_head = 128;
constexpr std::int64_t elements_per_vector = gpu::vector_bytes / 2;
/// The queries, or the keys, that one block of the kernel owns.
constexpr int attention_tile = 64;
constexpr unsigned attention_threads = 128;

/// What a launch computes, numbered as in the kernel.
enum class Part : std::uint8_t { output, statistics, query, key, value };

Part part_of(const Call& call) {
  const Op* const op = call.output().node().op;
  if (op == &attention_gradient_op) return static_cast<Part>(2 + call.attr<int>("input"));
  return op == &attention_op ? Part::output : Part::statistics;
}

/// The statistics are float32 whatever the operands are.
DType operand_dtype(const Call& call, DType stored) {
  return call.input(0).dtype() == DType::float32 ? stored : call.input(0).dtype();
}

/// Whether each row is contiguous, and aligned for vector accesses.
bool has_aligned_rows(const Operand& x) {
  const Strides& strides = x.layout.strides;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && strides[axis] % elements_per_vector != 0) return false;
  }
  return strides[3] == 1 && x.layout.offset % elements_per_vector == 0;
}

/// Appends the address of `x`, and then the strides of its first `axes` axes.
void append(std::vector<gpu::Argument>& arguments, const Operand& x, std::size_t axes) {
  arguments.push_back(address_of(x));
  for (std::size_t axis = 0; axis < axes; ++axis)
    arguments.push_back({.value = x.defined() && x.shape[axis] > 1 ? x.layout.strides[axis] : 0});
}

}  // namespace

bool claims_attention(const Call& call, DType dtype, int architecture) {
  const auto fits = [](std::int64_t head) {
    return head % elements_per_vector == 0 && head <= largest_head;
  };
  constexpr std::int64_t most_rows = std::int64_t{1} << 30;
  const Shape& key = call.shape(1);
  return is_half(operand_dtype(call, dtype)) && architecture >= ampere && fits(key[3]) &&
         fits(call.shape(2)[3]) &&
         key[0] * call.shape(0)[1] * std::max(key[2], call.shape(0)[2]) <= most_rows;
}

void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries) {
  const Part part = part_of(call);
  const DType dtype = operand_dtype(call, lowering.storage_dtype(call.output()));
  const auto read = [&](const Tensor& x) {
    const Operand operand = lowering.read(x, dtype);
    return has_aligned_rows(operand) ? operand : lowering.read(x, dtype, row_major(4));
  };
  const AttentionInputs in(call);
  const Operand query = read(in.query);
  const Operand key = read(in.key);
  const Operand value = read(in.value);
  const Operand mask =
      in.mask.defined() ? lowering.read(in.mask, lowering.storage_dtype(in.mask)) : Operand();
  const Operand filled = in.filled.defined() ? lowering.read(in.filled, DType::bool_) : Operand();
  const Operand dy = in.dy.defined() ? read(in.dy) : Operand();
  const Operand statistics = in.statistics.defined()
                                 ? lowering.read(in.statistics, DType::float32, row_major(4))
                                 : Operand();
  // With the heads side by side, the projection that follows needs no copy.
  const Operand result = part == Part::statistics
                             ? lowering.write(call.output(), DType::float32, row_major(4))
                             : lowering.write(call.output(), dtype, {0, 2, 1, 3});

  const Shape& shape = result.shape;
  const std::int64_t blocks = shape[0] * shape[1] * ceil_div(shape[2], attention_tile);
  gpu::Dispatch dispatch{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                         .threads = {attention_threads, 1, 1}};
  for (const Operand& x : {result, query, key, value, dy}) append(dispatch.arguments, x, 3);
  for (const Operand& x : {mask, filled}) append(dispatch.arguments, x, 4);
  append(dispatch.arguments, part == Part::statistics ? result : statistics, 0);
  for (const std::int64_t number : std::initializer_list<std::int64_t>{
           shape[1], shape[1] / key.shape[1], query.shape[2], key.shape[2], key.shape[3],
           value.shape[3], gpu::bits_of(call.attr<double>("scale"), DType::float32),
           call.attr<bool>("causal"), call.attr<bool>("zero_masked_rows") && mask.defined()})
    dispatch.arguments.push_back({.value = number});

  const gpu::Program program{
      .source = attention_source({.dtype = dtype,
                                  .head = std::max(key.shape[3], value.shape[3]),
                                  .part = static_cast<int>(part),
                                  .mask = mask.defined() ? std::optional(mask.dtype) : std::nullopt,
                                  .has_fills = filled.defined(),
                                  .zeroes_nan_rows = call.attr<bool>("zero_nan_rows")}),
      .dispatches = {dispatch}};
  lowering.emit(make_launch(libraries.context(), program),
                {query, key, value, mask, filled, dy, statistics}, {result});
}

}  // namespace plait::cuda
