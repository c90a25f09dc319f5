// Attention in half precision, as one cuDNN kernel that never stores the scores.
#include <algorithm>

#include "backends/cuda/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/convert.hpp"

namespace plait::cuda {
namespace {

// What cuDNN supports on all GPUs from Ampere on.
constexpr int ampere = 80;
constexpr std::int64_t largest_head = 128;
constexpr std::int64_t halves_in_a_vector = gpu::vector_bytes / 2;
/// It gives a batch and its heads an axis of the launch grid each.
constexpr std::int64_t largest_grid = 65535;

/// Whether each row is adjacent in memory, and starts on a vector.
bool has_aligned_rows(const Operand& x) {
  const Strides& strides = x.layout.strides;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && (strides[axis] <= 0 || strides[axis] % halves_in_a_vector != 0))
      return false;
  }
  return strides[3] == 1 && x.layout.offset % halves_in_a_vector == 0;
}

/// cuDNN checks even the stride of an axis that has one element.
Attention::Array array_of(const Operand& x) {
  Strides strides = x.layout.strides;
  const std::int64_t beyond = round_up(reach_of(x.shape, strides).highest + 1, halves_in_a_vector);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] == 1) strides[axis] = beyond;
  }
  return {x.shape, strides};
}

}  // namespace

bool claims_attention(const Call& call, DType dtype, int architecture) {
  const auto fits = [](std::int64_t head) {
    return head % halves_in_a_vector == 0 && head <= largest_head;
  };
  const Shape& key = call.shape(1);
  // cuDNN builds a kernel for each length. One query is a step of decoding, whose lengths never
  // recur, and whose scores are few.
  return is_half(dtype) && call.shape(0)[2] > 1 && architecture >= ampere && fits(key[3]) &&
         fits(call.shape(2)[3]) && key[2] > 1 && std::max(key[0], key[1]) <= largest_grid;
}

void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const auto read = [&](std::size_t i) {
    const Operand x = lowering.read(call.input(i), dtype);
    return has_aligned_rows(x) ? x : lowering.read(call.input(i), dtype, row_major(4));
  };
  const Operand query = read(0);
  const Operand key = read(1);
  const Operand value = read(2);
  Operand mask;
  if (call.inputs().size() > 3) {
    // cuDNN broadcasts a mask by itself.
    mask = lowering.read(call.input(3), dtype);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (mask.layout.strides[axis] == 0) mask.shape[axis] = 1;
    }
    if (!has_aligned_rows(mask)) mask = lowering.read(call.input(3), dtype, row_major(4));
  }
  // With the heads side by side, the projection that follows needs no copy.
  const Operand result = lowering.write(call.output(), dtype, {0, 2, 1, 3});

  std::shared_ptr<Routine> routine = libraries.find(
      Attention{dtype, array_of(result), array_of(query), array_of(key), array_of(value),
                mask.defined() ? array_of(mask) : Attention::Array(),
                static_cast<float>(call.attr<double>("scale")), call.attr<bool>("causal")});
  if (!routine) {
    fail("cuDNN has no kernel for attention of {} to {}", to_string(query.shape),
         to_string(key.shape));
  }
  lowering.emit(make_launch(std::move(routine), {result, query, key, value, mask}),
                {query, key, value, mask}, {result});
}

}  // namespace plait::cuda
