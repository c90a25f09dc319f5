// A recurrent layer whose input is already projected, as one launch for all of its steps. A warp
// keeps the weights of one hidden unit in its registers, and the blocks meet after each step.
#include "ops/recurrent/recurrence.hpp"

#include "backends/cuda/ops/claims.hpp"

namespace plait::cuda {
namespace {

/// It follows the definitions that recurrence_source() writes. Along y, blocks divide the batch.
constexpr std::string_view recurrence_kernel = R"(
enum { rnn, gru, lstm };
constexpr int gates = cell == rnn ? 1 : cell == gru ? 3 : 4;
// A warp takes a tile of sequences at once. Each ends up with this many lanes.
constexpr int share = 32 / tile;

float sigmoid(float x) { return 1 / (1 + expf(-x)); }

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
    T* result, const T* inputs, const float* weights, const float* bias, const float* first_h,
    const float* first_c, const i64* lengths, const u8* mask, float* states, u32* arrivals,
    i64* bad_index, int steps, int batch, int hidden, int reverse, int starts) {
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
        if (lengths) {
          has_ended = time >= lengths[row];
          if (u64(lengths[row]) > steps) bad_index[0] = lengths[row], bad_index[1] = steps + 1;
        }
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

      const auto total = [&](int gate) { return x[gate % gates] + sums[gate % gates]; };
      float next_h = old_h[lane / share][unit], next_c = old_c;
      if (has_ended || is_skipped) {
      } else if (cell == lstm) {
        next_c = sigmoid(total(1)) * old_c + sigmoid(total(0)) * tanhf(total(2));
        next_h = sigmoid(total(3)) * tanhf(next_c);
      } else if (cell == gru) {
        const float candidate = tanhf(x[gates - 1] + sigmoid(total(0)) * sums[gates - 1]);
        next_h = candidate + sigmoid(total(1)) * (next_h - candidate);
      } else {
        next_h = !rectifies ? tanhf(total(0)) : total(0) < 0 ? 0 : total(0);
      }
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

constexpr std::int64_t recurrence_lanes = 32;
constexpr std::int64_t units_in_a_block = 8;

/// How the blocks divide a layer. All run at once, one on each multiprocessor.
struct RecurrenceGrid {
  RecurrenceGrid(const Call& call, int multiprocessors)
      : batch(call.shape(recurrence::sequence)[1]),
        hidden(call.output().shape(2)),
        blocks(ceil_div(hidden, units_in_a_block)),
        bands(std::min(batch, multiprocessors / blocks)) {}

  std::int64_t batch;
  std::int64_t hidden;
  std::int64_t blocks;
  /// Parts of the batch, which never wait for one another. Zero if the layer is too wide.
  std::int64_t bands;
};

}  // namespace

std::string recurrence_source(DType dtype, const RecurrenceOptions& options, std::int64_t hidden,
                              std::int64_t sequences) {
  constexpr std::int64_t largest_tile = 8;
  return fmt::format(
      "using T = {};\nconstexpr int cell = {}, terms = {}, tile = {};\nconstexpr bool rectifies = "
      "{};{}",
      type_of(dtype), static_cast<int>(options.kind), ceil_div(hidden, recurrence_lanes),
      sequences == 1 ? 1 : largest_tile, !options.activations.empty(), recurrence_kernel);
}

bool claims_recurrence(const Call& call, DType dtype, int multiprocessors) {
  // More weights would not fit a warp's registers.
  constexpr std::int64_t widest = 1024;
  // A step with more multiply-adds in each warp is faster as a matmul and a kernel for the gates.
  constexpr std::int64_t most_work = 32 << 10;
  // The count of arrivals has 32 bits.
  constexpr std::int64_t most_steps = 1 << 23;
  if (dtype == DType::float64 || !is_projected_standard_cell(call) ||
      recurrence_options(call).resets_first)
    return false;
  const RecurrenceGrid grid(call, multiprocessors);
  const Shape& x = call.shape(recurrence::sequence);
  return grid.hidden <= widest && grid.bands > 0 && x[0] <= most_steps &&
         ceil_div(grid.batch, grid.bands) * std::max(x[2], widest) <= most_work;
}

void lower_recurrence(const Call& call, Lowering& lowering, Context& context) {
  using namespace recurrence;
  const Tensors in = recurrence_inputs(call);
  const RecurrenceOptions options = recurrence_options(call);
  const RecurrenceGrid grid(call, context.multiprocessors());
  const DType dtype = lowering.storage_dtype(call.output());
  const auto read = [&](Input i, DType as = DType::float32) {
    return in[i].defined() ? lowering.read(in[i], as, row_major(in[i].ndim())) : Operand();
  };
  const std::vector inputs{read(sequence, dtype),
                           read(weight_hh),
                           read(bias_hh),
                           read(first_h),
                           read(first_c),
                           read(step_counts, DType::int64),
                           read(step_mask, DType::bool_)};
  const Operand result = lowering.write(call.output(), dtype, row_major(3));
  const Operand states = lowering.scratch({3, grid.batch, grid.hidden}, DType::float32);
  const Operand arrivals = lowering.scratch({grid.bands}, DType::uint32);

  gpu::Dispatch reset{
      .blocks = {static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.bands), 1},
      .threads = {units_in_a_block * recurrence_lanes, 1, 1},
      .arguments = {address_of(result)}};
  std::ranges::transform(inputs, std::back_inserter(reset.arguments), address_of);
  reset.arguments.insert(
      reset.arguments.end(),
      {address_of(states),
       address_of(arrivals),
       {in[step_counts].defined() ? gpu::Argument::bad_index : gpu::Argument::number},
       {.value = call.shape(sequence)[0]},
       {.value = grid.batch},
       {.value = grid.hidden},
       {.value = options.reverse},
       {.value = 1}});
  gpu::Dispatch steps = reset;
  steps.arguments.back().value = 0;
  steps.is_cooperative = true;
  lowering.emit(make_launch(context, gpu::Program{.source = recurrence_source(
                                                      dtype, options, grid.hidden,
                                                      ceil_div(grid.batch, grid.bands)),
                                                  .dispatches = {reset, steps}}),
                inputs, {result, states, arrivals});
}

}  // namespace plait::cuda
