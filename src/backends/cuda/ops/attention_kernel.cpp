// Attention and its gradients on tensor cores, without storing the scores. One kernel serves all
// five parts, since each is the same two steps. A warp owns 16 rows of one side (queries or keys),
// and walks the other side in tiles. It multiplies the two to get scores, and then sums the other
// side's rows, weighted as the table shows.
//
// | Part       | Own   | Other | Weighs  | By                   |
// | output     | q     | k, v  | v       | the softmax, P       |
// | statistics | q, dy | k, v  | nothing |                      |
// | query      | q, dy | k, v  | k       | P · (dy·vᵀ - delta)  |
// | key        | k, v  | q, dy | q       | the same, transposed |
// | value      | k     | q, dy | dy      | P, transposed        |
#include "backends/cuda/ops/claims.hpp"

namespace plait::cuda {

/// It follows the definitions that attention_source() writes.
constexpr std::string_view attention_kernel = R"(
enum { output, statistics, query, key, value };
constexpr bool owns_keys = part == key || part == value;
constexpr bool is_online = part == output || part == statistics;
constexpr bool has_slopes = part != output && part != value;
constexpr int tile = 64;
// The gap puts the rows that are read together into different banks.
constexpr int pitch = size + 8;
// A second stage is fetched during the first, where 48 KiB hold both.
constexpr int stages = size <= 80 ? 2 : 1;

// The rows of the other side that are taken at once, in sixteens. More would not fit the registers.
constexpr int most_groups = has_slopes || is_masked ? 2 : 4;
// A mask may be too large to be multiplied by log2(e), so only then are scores in natural units.
constexpr float log2e = 1.44269504F, unit = is_masked ? 1 : log2e;

template <int n> struct Count { static constexpr int value = n; };

struct Matrix {
  const T* first;
  i64 step;
  int rows;
  int columns;
};

// A thread's two rows of an array that has an element for each score.
template <class E> struct Rows {
  struct alignas(2 * sizeof(E)) Pair { E low, high; };

  Rows(const E* first, i64 query_step, i64 key_step, int row, int last_row) {
    const i64 across = owns_keys ? key_step : query_step;
    along = owns_keys ? query_step : key_step;
    rows[0] = first + min(row, last_row) * across;
    rows[1] = first + min(row + 8, last_row) * across;
    has_pairs = along == 1 && (u64(first) / sizeof(E) | across) % 2 == 0;
  }

  // With `is_whole`, place(i + 1) follows place(i) for each even i.
  template <int count, class Place> void load(Pair (&to)[count], bool is_whole, Place place) const {
    if (is_whole && has_pairs) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        using Bits = typename Word<sizeof(Pair)>::type;
        const Bits bits = *reinterpret_cast<const Bits*>(rows[i % 2] + place(2 * i));
        memcpy(&to[i], &bits, sizeof bits);
      }
    } else {
#pragma unroll
      for (int i = 0; i < count; ++i)
        to[i] = {rows[i % 2][place(2 * i) * along], rows[i % 2][place(2 * i + 1) * along]};
    }
  }

  const E* rows[2];
  i64 along;
  bool has_pairs;
};

// Of a tile of 16 x 8 sums, a thread has the rows lane / 4 and lane / 4 + 8. In each of those it
// has the columns lane % 4 * 2 and the next.
void multiply_add(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

u32 pair_of(float low, float high) {
  u32 pair;
  asm("cvt.rn." TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Beyond the matrix, it gives zeros.
void load_own(u32 (&own)[size / 16][4], const Matrix& from, int row) {
#pragma unroll
  for (int i = 0; i < size / 4; ++i) {
    const int y = row + i % 2 * 8, x = i / 2 * 8 + threadIdx.x % 4 * 2;
    const bool found = y < from.rows && x < from.columns;
    own[i / 4][i % 4] = found ? *reinterpret_cast<const u32*>(from.first + y * from.step + x) : 0;
  }
}

void fetch(T* to, const Matrix& from, int first_row) {
#pragma unroll
  for (int turn = 0; turn < size / 16; ++turn) {
    const int i = turn * 128 + threadIdx.x, y = i / (size / 8), x = i % (size / 8) * 8;
    const bool found = first_row + y < from.rows && x < from.columns;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::
                 "r"(u32(__cvta_generic_to_shared(to + y * pitch + x))),
                 "l"(from.first + (found ? (first_row + y) * from.step + x : 0)),
                 "r"(found ? 16 : 0) : "memory");
  }
}

// scores = own . other', for the 16 rows of the other side that start at `other`.
void score(float (&low)[4], float (&high)[4], const u32 (&own)[size / 16][4], const T* other) {
  const int lane = threadIdx.x % 32;
  const u32 at = __cvta_generic_to_shared(other + (lane / 16 * 8 + lane % 8) * pitch + (lane & 8));
#pragma unroll
  for (int k = 0; k < size / 16; ++k) {
    u32 b[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(at + k * 32));
    multiply_add(low, own[k], b[0], b[1]);
    multiply_add(high, own[k], b[2], b[3]);
  }
}

// sums += weights . other, likewise.
void weigh(float (&sums)[size / 8][4], const float (&low)[4], const float (&high)[4],
           const T* other) {
  const int lane = threadIdx.x % 32;
  const u32 at = __cvta_generic_to_shared(other + lane % 16 * pitch + lane / 16 * 8);
  const u32 a[4]{pair_of(low[0], low[1]), pair_of(low[2], low[3]), pair_of(high[0], high[1]),
                 pair_of(high[2], high[3])};
#pragma unroll
  for (int n = 0; n < size / 16; ++n) {
    u32 b[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(at + n * 32));
    multiply_add(sums[2 * n], a, b[0], b[1]);
    multiply_add(sums[2 * n + 1], a, b[2], b[3]);
  }
}

template <class Op> float across_row(float x, Op op) {
  x = op(x, __shfl_xor_sync(~0U, x, 1));
  return op(x, __shfl_xor_sync(~0U, x, 2));
}

// With subnormal results flushed, it is one instruction.
float quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * (log2e / unit)));
  return x;
}

#define ARRAY(x) T* x, i64 x##_batch, i64 x##_head, i64 x##_row
#define PLANE(E, x) const E* x, i64 x##_batch, i64 x##_head, i64 x##_row, i64 x##_column
#define START(x) (x + batch * x##_batch + head * x##_head)
#define SHARED(x) (x + batch * x##_batch + head / group * x##_head)

// A query's statistics are its largest score, one over its sum of weights, and its delta.
// Under a causal mask the last tiles of queries have the most work, so they start first.
extern "C" __global__ void __launch_bounds__(128, size <= 64 ? 4 : 2) plait_kernel(
    ARRAY(result), ARRAY(q), ARRAY(k), ARRAY(v), ARRAY(dy), PLANE(Mask, mask), PLANE(u8, filled),
    const i64* lengths, i64 lengths_batch, int offset, int window, int heads, int group,
    int queries, int keys, int key_size, int value_size, float scale, int causal,
    int zeroes_empty_rows, float4* all_statistics, const int* only_if) {
  const float highest = __int_as_float(0x7f7fffff);
  const float minus_infinity = __int_as_float(0xff800000);
  const int own_rows = owns_keys ? keys : queries;
  const int blocks = (own_rows + tile - 1) / tile;
  const int matrix = blockIdx.x / blocks, batch = matrix / heads, head = matrix % heads;
  if (is_bounded) await_inputs();
  if (is_bounded && lengths) keys = min(max(lengths[batch * lengths_batch], 0LL), i64(keys));
  const int other_rows = owns_keys ? queries : keys;
  // The position of the first query among the keys.
  const int origin = !is_bounded ? 0 : offset >= 0 ? offset : keys - queries;
  const bool has_window = is_bounded && window >= 0;
  const int first_row = (owns_keys ? blockIdx.x % blocks : blocks - 1 - blockIdx.x % blocks) * tile;
  const int row = first_row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const bool is_live = first_row + threadIdx.x / 32 * 16 < own_rows;
  const Matrix sides[2][2]{
      {{START(q), q_row, queries, key_size}, {START(dy), dy_row, queries, value_size}},
      {{SHARED(k), k_row, keys, key_size}, {SHARED(v), v_row, keys, value_size}}};
  const Rows<Mask> masks(START(mask), mask_row, mask_column, row, own_rows - 1);
  const Rows<u8> fills(START(filled), filled_row, filled_column, row, own_rows - 1);
  float4* const own_statistics = all_statistics + i64(matrix) * queries;
  const int begin = has_window ? max(origin + first_row - window, 0) / tile * tile
                               : causal && owns_keys ? first_row : 0;
  const int end = causal && !owns_keys ? min(keys, origin + first_row + tile) : other_rows;

  __shared__ alignas(16) T others[stages][2][tile * pitch];
  const auto fetch_tile = [&](int start) {
    if (start < end) {
      fetch(others[start / tile % stages][0], sides[!owns_keys][0], start);
      fetch(others[start / tile % stages][1], sides[!owns_keys][1], start);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  if (!is_bounded) await_inputs();
  if (only_if && !*only_if) return;
  fetch_tile(begin);
  u32 own[2][size / 16][4];
  load_own(own[0], sides[owns_keys][0], row);
  if (has_slopes) load_own(own[1], sides[owns_keys][1], row);
  float sums[size / 8][4]{};
  float largest[2]{minus_infinity, minus_infinity}, total[2]{}, delta[2]{};

  // Takes some rows of the other side. Unless they are a single group, none is beyond its end.
  const auto take = [&](auto count, int start) {
    constexpr int groups = decltype(count)::value;
    const auto other = [&](int side, int group) {
      return others[start / tile % stages][side] + (start % tile + 16 * group) * pitch;
    };
    const auto place = [&](int i) { return start + i / 4 * 8 + int(threadIdx.x) % 4 * 2 + i % 2; };
    const auto within = [&](int i) { return groups == 1 ? min(place(i), other_rows - 1) : place(i); };
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 8 * groups; ++i) visit(i, i / 2 % 2);
    };
    Rows<Mask>::Pair shifts[4 * groups];
    Rows<u8>::Pair flags[4 * groups];
    if (is_masked) masks.load(shifts, groups > 1, within);
    if (has_fills) fills.load(flags, groups > 1, within);
    const auto shift = [&](int i) -> float { return i % 2 == 0 ? shifts[i / 2].low : shifts[i / 2].high; };
    const auto is_filled = [&](int i) { return has_fills && (i % 2 == 0 ? flags[i / 2].low : flags[i / 2].high) != 0; };

    float scores[2 * groups][4]{}, slopes[2 * groups][4]{};
    const auto x = [&](int i) -> float& { return scores[i / 4][i % 4]; };
#pragma unroll
    for (int j = 0; j < groups; ++j) {
      score(scores[2 * j], scores[2 * j + 1], own[0], other(0, j));
      if (has_slopes) score(slopes[2 * j], slopes[2 * j + 1], own[1], other(1, j));
    }
    each([&](int i, int) {
      if (is_filled(i)) x(i) = 0;
      x(i) = is_masked ? x(i) * scale + shift(i) : x(i) * (scale * unit);
      // NaN and infinity become the highest float, which marks their row and keeps its sums finite.
      if (zeroes_nan_rows) x(i) = fminf(x(i), highest);
    });
    if (causal || has_window || groups == 1) {
      each([&](int i, int half) {
        const int ahead = place(i) - (origin + row + 8 * half);
        const bool is_later = owns_keys ? ahead < 0 : ahead > 0;
        if (place(i) >= other_rows || (causal && is_later) || (has_window && ahead < -window))
          x(i) = minus_infinity;
      });
    }

    if (is_online) {
      float now[2]{largest[0], largest[1]}, base[2];
      each([&](int i, int half) { now[half] = fmaxf(now[half], x(i)); });
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        now[half] = across_row(now[half], [](float a, float b) { return fmaxf(a, b); });
        base[half] = now[half] == minus_infinity ? 0 : now[half];
        const float shrink = quick_exp(largest[half] - base[half]);
        largest[half] = now[half];
        total[half] *= shrink;
        delta[half] *= shrink;
#pragma unroll
        for (int n = 0; n < size / 4; ++n) sums[n / 2][2 * half + n % 2] *= shrink;
      }
      each([&](int i, int half) {
        total[half] += x(i) = quick_exp(x(i) - base[half]);
        delta[half] += x(i) * slopes[i / 4][i % 4];
      });
    } else {
      each([&](int i, int half) {
        const float4 known = own_statistics[owns_keys ? within(i) : min(row + 8 * half, queries - 1)];
        x(i) = quick_exp(x(i) - known.x) * known.y;
        if (has_slopes) x(i) *= slopes[i / 4][i % 4] - known.z;
        if (has_slopes && is_filled(i)) x(i) = 0;
      });
    }
#pragma unroll
    for (int j = 0; j < groups && part != statistics; ++j)
      weigh(sums, scores[2 * j], scores[2 * j + 1], other(!has_slopes, j));
  };

  for (int start = begin; start < end; start += tile) {
    if (stages == 2) fetch_tile(start + tile);
    asm volatile("cp.async.wait_group %0;" :: "n"(stages - 1) : "memory");
    __syncthreads();
    const int stop = is_live ? min(start + tile, end) : start;
    int next = start;
#pragma unroll 1
    for (; next + 16 * most_groups <= stop; next += 16 * most_groups) take(Count<most_groups>(), next);
#pragma unroll 1
    for (; next < stop; next += 16) take(Count<1>(), next);
    __syncthreads();
    if (stages == 1) fetch_tile(start + tile);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto add = [](float a, float b) { return a + b; };
    float factor = has_slopes ? scale : 1;
    if (is_online) {
      const float whole = across_row(total[half], add);
      const bool is_zero = zeroes_nan_rows ? whole == 0 || largest[half] == highest
                                           : whole == 0 && zeroes_empty_rows;
      factor = is_zero ? 0 : 1 / whole;
      delta[half] = across_row(delta[half], add);
    }
    const int y = row + 8 * half;
    if (y >= own_rows) continue;
    if (part == statistics) {
      const float base = largest[half] == minus_infinity ? 0 : largest[half];
      if (threadIdx.x % 4 == 0) own_statistics[y] = {base, factor, delta[half] * factor, 0};
      continue;
    }
#pragma unroll
    for (int n = 0; n < size / 8; ++n) {
      if (n * 8 >= (has_slopes ? key_size : value_size)) break;
      *reinterpret_cast<u32*>(START(result) + y * result_row + n * 8 + threadIdx.x % 4 * 2) =
          pair_of(sums[n][2 * half] * factor, sums[n][2 * half + 1] * factor);
    }
  }
}
)";

std::string attention_source(const AttentionVariant& variant) {
  return fmt::format(
      "#define TYPE \"{0}\"\nusing T = {0};\nusing Mask = {1};\n"
      "constexpr int size = {2}, part = {3};\n"
      "constexpr bool is_masked = {4}, has_fills = {5}, zeroes_nan_rows = {6}, is_bounded = "
      "{7};{8}",
      type_of(variant.dtype), type_of(variant.mask.value_or(variant.dtype)),
      round_up(variant.head, 16), variant.part, variant.mask.has_value(), variant.has_fills,
      variant.zeroes_nan_rows, variant.is_bounded, attention_kernel);
}

}  // namespace plait::cuda
