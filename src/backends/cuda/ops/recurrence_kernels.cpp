// The two kernels that run all steps of a recurrent layer. Both keep the weights in registers.
#include "backends/cuda/ops/claims.hpp"

namespace plait::cuda {
namespace {

/// It follows the definitions that recurrence_source() writes.
constexpr std::string_view recurrent_cell = R"(
enum { rnn, gru, lstm };
constexpr int gates = cell == rnn ? 1 : cell == gru ? 3 : 4;

#define PARAMETERS                                                                           \
  T* result, const T* inputs, const float* weights, const float* bias, const float* first_h, \
      const float* first_c, const i64* lengths, const u8* mask, i64* bad_index, int steps,   \
      int batch, int hidden, int reverse

float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// One step of one unit. `x` comes from the input, and `sums` from the hidden state.
void advance(const float (&x)[gates], const float (&sums)[gates], float& h, float& c) {
  const auto total = [&](int gate) { return x[gate % gates] + sums[gate % gates]; };
  if (cell == lstm) {
    c = sigmoid(total(1)) * c + sigmoid(total(0)) * tanhf(total(2));
    h = sigmoid(total(3)) * tanhf(c);
  } else if (cell == gru) {
    const float candidate = tanhf(x[gates - 1] + sigmoid(total(0)) * sums[gates - 1]);
    h = candidate + sigmoid(total(1)) * (h - candidate);
  } else {
    h = !rectifies ? tanhf(total(0)) : total(0) < 0 ? 0 : total(0);
  }
}

int checked_length(i64 length, int steps, i64* bad_index) {
  if (u64(length) > steps) bad_index[0] = length, bad_index[1] = steps + 1;
  return length;
}
)";

/// A warp has one hidden unit, and all blocks meet in global memory after each step. Along y,
/// blocks divide the batch.
constexpr std::string_view grid_kernel = R"(
// A warp takes a tile of sequences at once. Each ends up with this many lanes.
constexpr int share = 32 / tile;

// Adds up each of `sums` over the warp, and gives a lane that of its sequence.
float total_for_lane(float (&sums)[tile], int lane) {
#pragma unroll
  for (int far = 16; far >= share; far /= 2) {
#pragma unroll
    for (int i = 0; i < far / share; ++i) {
      const float low = sums[i], high = sums[i + far / share];
      sums[i] = (lane & far ? high : low) + __shfl_xor_sync(~0U, lane & far ? low : high, far);
    }
  }
#pragma unroll
  for (int far = share / 2; far > 0; far /= 2) sums[0] += __shfl_xor_sync(~0U, sums[0], far);
  return sums[0];
}

// `states` holds the hidden state before and after a step, and then an LSTM's cell state.
// The launch with `starts` only resets `arrivals`, which count the blocks that have ended a step.
extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    PARAMETERS, float* states, u32* arrivals, int starts) {
  if (starts) {
    if (blockIdx.x == 0 && threadIdx.x == 0) arrivals[blockIdx.y] = 0;
    return;
  }
  const int lane = threadIdx.x % 32, unit = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const int first_row = i64(batch) * blockIdx.y / gridDim.y;
  const int last_row = i64(batch) * (blockIdx.y + 1) / gridDim.y;
  const i64 slab = i64(batch) * hidden;
  float own[gates][terms]{}, shifts[gates]{};
#pragma unroll
  for (int gate = 0; gate < gates; ++gate) {
    const i64 line = gate * hidden + min(unit, hidden - 1);
    if (bias) shifts[gate] = bias[line];
#pragma unroll
    for (int k = 0; k < terms; ++k) {
      if (k * 32 + lane < hidden) own[gate][k] = weights[line * hidden + k * 32 + lane];
    }
  }

  __shared__ float old_h[tile][terms * 32];
  for (int step = 0; step < steps; ++step) {
    const int time = reverse ? steps - 1 - step : step;
    const float* const h = step == 0 ? first_h : states + step % 2 * slab;
    const float* const c = step == 0 ? first_c : states + 2 * slab;
    for (int start = first_row; start < last_row; start += tile) {
      const int row = start + lane / share;
      const bool finishes = lane % share == 0 && row < last_row && unit < hidden;
      const i64 item = i64(time) * batch + row, at = i64(row) * hidden + unit;
      float x[gates]{}, sums[gates]{}, old_c = 0;
      bool has_ended = false, is_skipped = false;
      if (finishes) {
#pragma unroll
        for (int gate = 0; gate < gates; ++gate) x[gate] = inputs[(item * gates + gate) * hidden + unit];
        if (cell == lstm && c) old_c = c[at];
        if (mask) is_skipped = !mask[item];
        if (lengths) has_ended = time >= checked_length(lengths[row], steps, bad_index);
      }
      if (step > 0 && start == first_row && threadIdx.x == 0) {
        for (u32 seen = 0; seen < step * gridDim.x;)
          asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals + blockIdx.y) : "memory");
      }
      __syncthreads();
#pragma unroll
      for (int first = 0; first < tile * terms * 32; first += 256) {
        const int i = first + threadIdx.x, y = i / (terms * 32), k = i % (terms * 32);
        const bool is_inside = h && start + y < last_row && k < hidden;
        const float value = __ldcg(is_inside ? h + i64(start + y) * hidden + k : weights);
        if (y < tile) old_h[y][k] = is_inside ? value : 0;
      }
      __syncthreads();
      float parts[gates][tile]{};
#pragma unroll
      for (int k = 0; k < terms; ++k) {
#pragma unroll
        for (int i = 0; i < gates * tile; ++i)
          parts[i % gates][i / gates] += own[i % gates][k] * old_h[i / gates][k * 32 + lane];
      }
#pragma unroll
      for (int gate = 0; gate < gates; ++gate) sums[gate] = total_for_lane(parts[gate], lane) + shifts[gate];
      if (!finishes) continue;

      float next_h = old_h[lane / share][unit], next_c = old_c;
      if (!has_ended && !is_skipped) advance(x, sums, next_h, next_c);
      states[(step + 1) % 2 * slab + at] = next_h;
      if (cell == lstm) states[2 * slab + at] = next_c;
      result[time * slab + at] = T(has_ended ? 0 : next_h);
      if (step + 1 < steps) continue;
      result[steps * slab + at] = T(next_h);
      if (cell == lstm) result[(steps + 1) * slab + at] = T(next_c);
    }
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile("red.release.gpu.add.u32 [%0], 1;" :: "l"(arrivals + blockIdx.y) : "memory");
  }
}
)";

/// In half precision on tensor cores. A warp has 4 hidden units, whose gates are the 16 rows of a
/// matmul, and a cluster of blocks has all units of 8 sequences. After each step, a block writes
/// its part of the hidden state into the shared memory of all the others, where a barrier counts
/// the bytes that arrive. A barrier of the cluster would also wait for global memory.
constexpr std::string_view cluster_kernel = R"(
// An odd multiple of 64 bytes puts the two sequences that are read together into different banks.
constexpr int pitch = (terms | 1) * 32;

u32 pair_of(float low, float high) { return T(low).bits | u32(T(high).bits) << 16; }

extern "C" __global__ void __launch_bounds__(256, 1) plait_kernel(PARAMETERS) {
  const int lane = threadIdx.x % 32, quad = lane / 4, place = lane % 4;
  const int first_unit = blockIdx.x % terms * 32 + threadIdx.x / 32 * 4, unit = first_unit + quad % 4;
  const int sequence = 2 * place + quad / 4, first_row = blockIdx.x / terms * 8, row = first_row + sequence;
  const bool is_live = unit < hidden && row < batch;
  const i64 slab = i64(batch) * hidden, at = i64(row) * hidden + unit;

  // The terms of a sum may come in any order. In this one, a thread's 8 of every 32 are adjacent.
  u32 own[2 * terms][4];
#pragma unroll
  for (int i = 0; i < 8 * terms; ++i) {
    const int gate = i % 2 * 2 + quad / 4, k = i / 8 * 32 + place * 8 + i / 2 % 4 * 2;
    const auto weight = [&](int k) {
      return gate < gates && unit < hidden && k < hidden ? weights[i64(gate * hidden + unit) * hidden + k] : 0;
    };
    own[i / 4][i % 4] = pair_of(weight(k), weight(k + 1));
  }
  __shared__ alignas(16) T states[2][8][pitch];
  for (int i = threadIdx.x; i < 8 * pitch; i += 256) {
    const int y = i / pitch, k = i % pitch;
    const bool is_given = first_h && first_row + y < batch && k < hidden;
    states[0][y][k] = T(is_given ? first_h[i64(first_row + y) * hidden + k] : 0);
  }
  float h = is_live && first_h ? first_h[at] : 0, c = is_live && first_c ? first_c[at] : 0;
  const int length = is_live && lengths ? checked_length(lengths[row], steps, bad_index) : steps;
  float shifts[gates]{};
#pragma unroll
  for (int gate = 0; gate < gates; ++gate) shifts[gate] = is_live && bias ? bias[gate * hidden + unit] : 0;

  // Loads are issued two steps ahead of their use.
  struct Input { T x[gates]; u8 is_taken; };
  const auto input_of = [&](int step) {
    Input input{};
    const i64 item = i64(reverse ? steps - 1 - step : step) * batch + row;
    if (!is_live || step >= steps) return input;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) input.x[gate] = inputs[(item * gates + gate) * hidden + unit];
    input.is_taken = mask ? mask[item] : 1;
    return input;
  };
  Input now = input_of(0), next = input_of(1);

  // One for each of the two states.
  __shared__ u64 arrivals[2];
  const auto barrier = [&](int step) { return u32(__cvta_generic_to_shared(arrivals + step % 2)); };
  const auto await_state = [&](int step) {
    for (u32 is_there = 0; !is_there;) {
      asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
                   : "=r"(is_there) : "r"(barrier(step)), "r"((step - 1) / 2 % 2) : "memory");
    }
  };
  if (threadIdx.x < 2) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier(threadIdx.x)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  for (int step = 0; step < steps; ++step) {
    const int time = reverse ? steps - 1 - step : step;
    const Input later = input_of(step + 2);
    if (threadIdx.x == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier(step + 1)), "n"(terms * 512) : "memory");
    if (step > 0) await_state(step);
    float parts[4][4]{};
#pragma unroll
    for (int k = 0; k < terms; ++k) {
      const uint4 old = *reinterpret_cast<const uint4*>(&states[step % 2][quad][k * 32 + place * 8]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 (&a)[4] = own[2 * k + half];
        float (&sums)[4] = parts[k % 2 * 2 + half];
        asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(half ? old.z : old.x), "r"(half ? old.w : old.y));
      }
    }
    // A thread has two gates of two sequences, and trades with the one that has the other gates.
    float totals[4], x[gates], sums[gates];
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const auto total = [&](int i) { return (parts[0][i] + parts[1][i]) + (parts[2][i] + parts[3][i]); };
      const float even = total(2 * pair), odd = total(2 * pair + 1);
      const float traded = __shfl_xor_sync(~0U, quad < 4 ? odd : even, 16);
      totals[2 * pair] = quad < 4 ? even : traded;
      totals[2 * pair + 1] = quad < 4 ? traded : odd;
    }
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) x[gate] = now.x[gate], sums[gate] = totals[gate] + shifts[gate];
    if (now.is_taken && time < length) advance(x, sums, h, c);

    const u32 bits = u32(T(h).bits) << (quad % 2 * 16), two = bits | __shfl_xor_sync(~0U, bits, 4);
    const u32 others = __shfl_xor_sync(~0U, two, 8);
    const u32 local = __cvta_generic_to_shared(&states[(step + 1) % 2][sequence][first_unit]);
#pragma unroll
    for (int first = 0; first < terms; first += 4) {
      if (first + quad % 4 >= terms) break;
      const auto remote = [&](u32 address) {
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(first + quad % 4));
        return address;
      };
      asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::
                   "r"(remote(local)), "r"(quad & 2 ? others : two), "r"(quad & 2 ? two : others),
                   "r"(remote(barrier(step + 1))) : "memory");
    }
    if (is_live) result[time * slab + at] = T(time < length ? h : 0);
    now = next, next = later;
  }
  // No block may end while another still writes to it.
  await_state(steps);
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  if (is_live) result[steps * slab + at] = T(h);
  if (is_live && cell == lstm) result[(steps + 1) * slab + at] = T(c);
}
)";

}  // namespace

std::string recurrence_source(const RecurrenceVariant& variant) {
  return fmt::format(
      "#define TYPE \"{0}\"\nusing T = {0};\nconstexpr int cell = {1}, terms = {2}, tile = {3};\n"
      "constexpr bool rectifies = {4};{5}{6}",
      type_of(variant.dtype), static_cast<int>(variant.kind), variant.terms, variant.tile,
      variant.rectifies, recurrent_cell, variant.in_clusters ? cluster_kernel : grid_kernel);
}

}  // namespace plait::cuda
