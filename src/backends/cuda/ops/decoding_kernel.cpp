// Attention for a few queries, as in decoding, which takes as long as reading the keys and values.
// They are read where they lie, in their own dtype. A block serves one query in some heads of a
// group, and its threads divide the keys. Long caches are also split among blocks, whose partial
// results a second launch merges.
#include "backends/cuda/ops/claims.hpp"

namespace plait::cuda {

/// It follows the definitions that decoding_source() writes.
constexpr std::string_view decoding_kernel = R"(
// Each key is spread over `lanes` threads, which hold `width` features each.
constexpr int warps = threads / 32, width = 8, teams = threads / lanes;
// The keys that a team loads at once, to hide the latency of memory.
constexpr int burst = rows > 2 ? 2 : 4;
#define MINUS_INFINITY __int_as_float(0xff800000)
#define HIGHEST __int_as_float(0x7f7fffff)

// An unnormalised softmax over some keys, and the sum of the values that it weighs.
struct Partial {
  float largest = MINUS_INFINITY, total = 0, sums[width]{};

  // Returns what to subtract from scores of at most `score`, before exp().
  float make_room(float score) {
    const float now = fmaxf(largest, score), base = now == MINUS_INFINITY ? 0 : now;
    const float shrink = __expf(largest - base);
    largest = now;
    total *= shrink;
#pragma unroll
    for (int i = 0; i < width; ++i) sums[i] *= shrink;
    return base;
  }
  void merge(const Partial& other) {
    const float share = __expf(other.largest - make_room(other.largest));
    total += share * other.total;
#pragma unroll
    for (int i = 0; i < width; ++i) sums[i] += share * other.sums[i];
  }
  void merge_within_warp() {
#pragma unroll
    for (int step = lanes; step < 32; step *= 2) {
      Partial other{__shfl_xor_sync(~0U, largest, step), __shfl_xor_sync(~0U, total, step)};
#pragma unroll
      for (int i = 0; i < width; ++i) other.sums[i] = __shfl_xor_sync(~0U, sums[i], step);
      merge(other);
    }
  }
};

#define ARRAY(E, x) E* x, i64 x##_batch, i64 x##_head, i64 x##_row
#define PLANE(E, x) ARRAY(const E, x), i64 x##_column
#define AT(x, head, row) (x + batch * x##_batch + (head) * x##_head + (row) * x##_row)

// With `merges`, the launch combines the `partials` of that many blocks instead of reading keys.
extern "C" __global__ void __launch_bounds__(threads) plait_kernel(
    ARRAY(Result, result), ARRAY(const Query, q), ARRAY(const Cache, k), ARRAY(const Cache, v),
    PLANE(Mask, mask), PLANE(u8, filled), const i64* lengths, i64 lengths_batch, int offset,
    int window, int heads, int group, int queries, int keys, int key_size, int value_size,
    float scale, int causal, int zeroes_empty_rows, Partial* partials, int merges) {
  const int head = blockIdx.x * rows % heads, query = blockIdx.x * rows / heads % queries;
  const int batch = blockIdx.x * rows / heads / queries;
  const int lane = threadIdx.x % lanes, team = threadIdx.x / lanes, feature = lane * width;
  const auto slot = [&](int row, int split, int splits) -> Partial& {
    return partials[((i64(blockIdx.x) * rows + row) * splits + split) * lanes + lane];
  };
  // The length may not have been written yet, in which case only the wrong keys are asked for.
  if (merges == 0 && gridDim.y == 1 && window < 0 && feature % (64 / sizeof(Cache)) == 0) {
    const i64 likely = lengths ? min(__ldcg(lengths + batch * lengths_batch), i64(keys)) : keys;
    for (int i = team; i < min(likely, 1024LL); i += teams) {
      if (feature < key_size) prefetch(AT(k, head / group, i) + feature);
      if (feature < value_size) prefetch(AT(v, head / group, i) + feature);
    }
  }
  await_inputs();
  Partial own[rows];

  if (merges > 0) {
    for (int split = team; split < merges; split += teams) {
#pragma unroll
      for (int row = 0; row < rows; ++row) own[row].merge(slot(row, split, merges));
    }
  } else {
    if (lengths) keys = min(max(lengths[batch * lengths_batch], 0LL), i64(keys));
    const int position = query + (offset >= 0 ? offset : keys - queries);
    const int first = window >= 0 ? max(position - window, 0) : 0;
    const int count = max((causal ? min(position + 1, keys) : keys) - first, 0);
    const int share = (count + gridDim.y - 1) / gridDim.y;
    const int begin = first + share * blockIdx.y, end = min(begin + share, first + count);
    // Loads are unconditional, so that a thread waits for all of them at once. Lanes beyond the
    // size of a head load its start, and their results are dropped.
    const int key_feature = feature < key_size ? feature : 0;
    const Cache* const first_key = AT(k, head / group, 0) + key_feature;
    const Cache* const first_value = AT(v, head / group, 0) + (feature < value_size ? feature : 0);

    // In this order, a score overflows only if it must.
    const float before = fabsf(scale) < 1 ? scale : 1, after = fabsf(scale) < 1 ? 1 : scale;
    float factors[rows][width];
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      load_vector(factors[row], AT(q, head + row, query) + key_feature);
#pragma unroll
      for (int i = 0; i < width; ++i) factors[row][i] *= before;
    }

    for (int start = begin; start < end; start += burst * teams) {
      const auto place = [&](int j) { return min(start + j * teams + team, end - 1); };
      float key[burst][width], value[burst][width], shifts[burst][rows];
      bool fills[burst][rows];
#pragma unroll
      for (int j = 0; j < burst; ++j) {
        load_vector(key[j], first_key + place(j) * k_row);
        load_vector(value[j], first_value + place(j) * v_row);
#pragma unroll
        for (int row = 0; row < rows; ++row) {
          shifts[j][row] = is_masked ? float(AT(mask, head + row, query)[place(j) * mask_column]) : 0;
          fills[j][row] = has_fills && AT(filled, head + row, query)[place(j) * filled_column];
        }
      }
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        float scores[burst], highest = MINUS_INFINITY;
#pragma unroll
        for (int j = 0; j < burst; ++j) {
          float x = 0;
#pragma unroll
          for (int i = 0; i < width; ++i) x += factors[row][i] * key[j][i];
          if (feature >= key_size) x = 0;
#pragma unroll
          for (int step = 1; step < lanes; step *= 2) x += __shfl_xor_sync(~0U, x, step);
          x = (fills[j][row] ? 0 : x * after) + shifts[j][row];
          // NaN and infinity become the highest float, which marks their row.
          if (zeroes_nan_rows) x = fminf(x, HIGHEST);
          scores[j] = start + j * teams + team < end ? x : MINUS_INFINITY;
          highest = fmaxf(highest, scores[j]);
        }
        const float base = own[row].make_room(highest);
#pragma unroll
        for (int j = 0; j < burst; ++j) {
          const float weight = __expf(scores[j] - base);
          own[row].total += weight;
#pragma unroll
          for (int i = 0; i < width; ++i) own[row].sums[i] += weight * (start + j * teams + team < end ? value[j][i] : 0);
        }
      }
    }
  }

  __shared__ float memory[warps * lanes * sizeof(Partial) / sizeof(float)];
  Partial* const of_warps = reinterpret_cast<Partial*>(memory);
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    own[row].merge_within_warp();
    if (row > 0) __syncthreads();
    if (threadIdx.x % 32 < lanes) of_warps[threadIdx.x / 32 * lanes + lane] = own[row];
    __syncthreads();
    if (threadIdx.x >= 32) continue;
    Partial all;
    for (int warp = team; warp < warps; warp += 32 / lanes) all.merge(of_warps[warp * lanes + lane]);
    all.merge_within_warp();
    if (team > 0) continue;
    if (gridDim.y > 1) {
      slot(row, blockIdx.y, gridDim.y) = all;
    } else if (feature < value_size) {
      const bool is_zero = zeroes_nan_rows ? all.total == 0 || all.largest == HIGHEST
                                           : all.total == 0 && zeroes_empty_rows;
#pragma unroll
      for (int i = 0; i < width; ++i) all.sums[i] *= is_zero ? 0 : 1 / all.total;
      store_vector(all.sums, AT(result, head + row, query) + feature);
    }
  }
}
)";

std::string decoding_source(const DecodingVariant& variant) {
  return fmt::format(
      "using Result = {};\nusing Query = {};\nusing Cache = {};\nusing Mask = {};\n"
      "constexpr int lanes = {}, rows = {}, threads = {};\n"
      "constexpr bool is_masked = {}, has_fills = {}, zeroes_nan_rows = {};{}",
      type_of(variant.result), type_of(variant.query), type_of(variant.cache),
      type_of(variant.mask.value_or(variant.result)), variant.lanes, variant.heads_in_a_block,
      variant.threads, variant.mask.has_value(), variant.has_fills, variant.zeroes_nan_rows,
      decoding_kernel);
}

}  // namespace plait::cuda
