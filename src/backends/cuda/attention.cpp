// Attention in half precision and its gradients, each as one launch that never stores the scores.
// Lengths are arguments of the kernel, so a new one compiles nothing.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cuda/attention_kernel.hpp"
#include "backends/cuda/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/convert.hpp"
#include "ops/records.hpp"

namespace plait::cuda {
namespace {

/// The first with the instructions that the kernel has.
constexpr int ampere = 80;
/// A larger one would not fit into a warp's registers.
constexpr std::int64_t largest_head = 128;
constexpr std::int64_t halves_in_a_vector = gpu::vector_bytes / 2;

/// As the kernel numbers them.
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

/// Whether each row is adjacent in memory, and starts on a vector.
bool has_aligned_rows(const Operand& x) {
  const Strides& strides = x.layout.strides;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && strides[axis] % halves_in_a_vector != 0) return false;
  }
  return strides[3] == 1 && x.layout.offset % halves_in_a_vector == 0;
}

/// Its address, and then the strides of its first `axes`.
void append(std::vector<gpu::Argument>& arguments, const Operand& x, std::size_t axes) {
  arguments.push_back(address_of(x));
  for (std::size_t axis = 0; axis < axes; ++axis)
    arguments.push_back({.value = x.defined() && x.shape[axis] > 1 ? x.layout.strides[axis] : 0});
}

}  // namespace

std::string attention_source(DType dtype, std::int64_t head, int part, bool is_masked) {
  return fmt::format(
      "#define TYPE \"{0}\"\nusing T = {0};\n"
      "constexpr int size = {1}, part = {2};\nconstexpr bool is_masked = {3};{4}",
      type_of(dtype), round_up(head, 16), part, is_masked, attention_kernel);
}

bool claims_attention(const Call& call, DType dtype, int architecture) {
  const auto fits = [](std::int64_t head) {
    return head % halves_in_a_vector == 0 && head <= largest_head;
  };
  constexpr std::int64_t most_rows = std::int64_t{1} << 30;
  const Shape& key = call.shape(1);
  return is_half(operand_dtype(call, dtype)) && architecture >= ampere && fits(key[3]) &&
         fits(call.shape(2)[3]) &&
         key[0] * key[1] * std::max(key[2], call.shape(0)[2]) <= most_rows;
}

void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries) {
  const Part part = part_of(call);
  const DType dtype = operand_dtype(call, lowering.storage_dtype(call.output()));
  const auto read = [&](const Tensor& x) {
    const Operand operand = lowering.read(x, dtype);
    return has_aligned_rows(operand) ? operand : lowering.read(x, dtype, row_major(4));
  };
  const std::size_t own_inputs =
      call.inputs().size() - std::min<std::size_t>(static_cast<std::size_t>(part), 2);
  const Operand query = read(call.input(0));
  const Operand key = read(call.input(1));
  const Operand value = read(call.input(2));
  const Operand mask = own_inputs > 3 ? lowering.read(call.input(3), dtype) : Operand();
  const Operand dy = part != Part::output ? read(call.input(own_inputs)) : Operand();
  const Operand known = part > Part::statistics
                            ? lowering.read(call.inputs().back(), DType::float32, row_major(4))
                            : Operand();
  // With the heads side by side, the projection that follows needs no copy.
  const Operand result = part == Part::statistics
                             ? lowering.write(call.output(), DType::float32, row_major(4))
                             : lowering.write(call.output(), dtype, {0, 2, 1, 3});

  const Shape& shape = result.shape;
  const std::int64_t blocks = shape[0] * shape[1] * ceil_div(shape[2], attention_tile);
  gpu::Dispatch dispatch{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                         .threads = {attention_threads, 1, 1},
                         .arguments = {}};
  for (const Operand& x : {result, query, key, value, dy}) append(dispatch.arguments, x, 3);
  append(dispatch.arguments, mask, 4);
  append(dispatch.arguments, part == Part::statistics ? result : known, 0);
  const float least_live_mask =
      call.attr<bool>("mask_fills")
          ? std::nextafter(static_cast<float>(std::max(excluding_score, -largest_finite(dtype))),
                           0.0F)
          : -std::numeric_limits<float>::infinity();
  for (const std::int64_t number : std::initializer_list<std::int64_t>{
           shape[1], query.shape[2], key.shape[2], key.shape[3], value.shape[3],
           gpu::bits_of(call.attr<double>("scale"), DType::float32), call.attr<bool>("causal"),
           call.attr<bool>("zero_masked_rows") && mask.defined(),
           gpu::bits_of(least_live_mask, DType::float32)})
    dispatch.arguments.push_back({.value = number});

  const gpu::Program program{
      .source = attention_source(dtype, std::max(key.shape[3], value.shape[3]),
                                 static_cast<int>(part), mask.defined()),
      .parameters = {},
      .dispatches = {dispatch}};
  lowering.emit(make_launch(libraries.context(), program), {query, key, value, mask, dy, known},
                {result});
}

}  // namespace plait::cuda
