// A few rows times weights of 4 or 8 bits, at the speed of memory. A block computes a few columns.
// Its threads divide the depth, so each loads its part of the rows once for all of those columns.
// Four-bit codes leave time for only a few instructions each, so the depth is a constant of the
// kernel, which makes addresses free.
#include <bit>

#include "backends/cuda/ops/claims.hpp"
#include "ops/quantization/integer.hpp"

namespace plait::cuda {
namespace {

/// It follows the definitions that block_matvec_source() writes.
constexpr std::string_view block_matvec_kernel = R"(
constexpr int words = span * bits / 32, codes = 32 / bits, count = depth / span;
constexpr int spans_in_a_block = block / span, blocks = (depth + block - 1) / block;
struct alignas(4 * words) Span { u32 word[words]; };
struct Weights { Span span[tile]; Scale scale[tile]; Zero zero[tile]; };
constexpr bool has_float_zeros = sizeof(Zero) > 1;

extern "C" __global__ void __launch_bounds__(threads) plait_kernel(
    T* result, const T* x, const Span* spans, const Scale* scales, const Zero* zeros,
    const T* bias, const T* residual, int all_rows, int columns, int zero, int in_graph) {
  // The last tile overlaps the one before it.
  const int left = min(blockIdx.y * tile + blockIdx.z * gridDim.y * tile, columns - tile);
  const int top = blockIdx.x * rows;
  spans += i64(left) * blocks * spans_in_a_block;
  scales += i64(left) * blocks;
  zeros += has_zeros ? i64(left) * blocks : 0;
  // Loads are unconditional, so that a thread waits for all of them at once.
  const auto load = [&](u32 wanted) {
    const u32 at = count % threads == 0 ? wanted : min(wanted, count - 1);
    Weights loaded;
#pragma unroll
    for (int j = 0; j < tile; ++j) {
      loaded.span[j] = (spans + at)[j * blocks * spans_in_a_block];
      loaded.scale[j] = (scales + at / spans_in_a_block)[j * blocks];
      loaded.zero[j] = has_zeros ? (zeros + at / spans_in_a_block)[j * blocks] : Zero(zero);
    }
    return loaded;
  };
  // Outside a graph, an earlier launch may still be packing the weights.
  if (!in_graph) await_inputs();
  Weights next = load(threadIdx.x);
  if (in_graph) await_inputs();

  float sums[rows * tile]{};
#pragma unroll 1
  for (int first = 0; first < count; first += threads) {
    const int at = first + threadIdx.x;
    const Weights own = next;
    if (first + threads < count) next = load(at + threads);
    if (count % threads != 0 && at >= count) break;
    float factors[rows][span / 8][8];
#pragma unroll
    for (int i = 0; i < rows * span / 8; ++i)
      load_vector(factors[i % rows][i / rows], x + i64(min(top + i % rows, all_rows - 1)) * depth + at * span + i / rows * 8);
    // A zero point that is no integer would be rounded away beside the power of two.
    float totals[rows]{};
#pragma unroll
    for (int i = 0; has_float_zeros && i < rows * span; ++i) totals[i % rows] += factors[i % rows][i / rows / 8][i / rows % 8];
#pragma unroll
    for (int j = 0; j < tile; ++j) {
      float parts[rows]{};
#pragma unroll
      for (int row = 0; has_float_zeros && row < rows; ++row) parts[row] = -own.zero[j] * totals[row];
#pragma unroll
      for (int k = 0; k < span; ++k) {
        // Where a code lies, it is the low mantissa bits of a power of two.
        const int bit = k % codes * bits, place = bit % 16;
        const u32 power = (127 + 23 - place) << 23;
        u32 biased;
        asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(biased)
            : "r"(own.span[j].word[k / codes] >> (bit - place)), "r"(((1 << bits) - 1) << place), "r"(power));
        const float steps = __uint_as_float(biased) - (__uint_as_float(power) + (has_float_zeros ? 0 : float(own.zero[j])));
#pragma unroll
        for (int row = 0; row < rows; ++row) parts[row] += steps * factors[row][k / 8][k % 8];
      }
#pragma unroll
      for (int row = 0; row < rows; ++row) sums[row * tile + j] += parts[row] * float(own.scale[j]);
    }
  }

  // Each exchange halves the sums that a lane has, until it has only that of `lane % total`.
  constexpr int total = rows * tile;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = total / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < total / 2; ++i) {
      if (i >= half) continue;
      const bool is_upper = lane & half;
      sums[i] = (is_upper ? sums[i + half] : sums[i]) + __shfl_xor_sync(~0U, is_upper ? sums[i] : sums[i + half], half);
    }
  }
#pragma unroll
  for (int step = total; step < 32; step *= 2) sums[0] += __shfl_xor_sync(~0U, sums[0], step);
  __shared__ float of_warps[threads / 32][total];
  if (lane < total) of_warps[threadIdx.x / 32][lane] = sums[0];
  __syncthreads();
  const int row = top + threadIdx.x / tile, column = left + threadIdx.x % tile;
  if (threadIdx.x >= total || row >= all_rows || column >= columns) return;
  float sum = 0;
  for (int warp = 0; warp < threads / 32; ++warp) sum += of_warps[warp][threadIdx.x];
  const i64 at = i64(row) * columns + column;
  if (bias) sum += float(bias[column]);
  if (residual) sum += float(residual[at]);
  result[at] = T(sum);
}
)";

/// The terms that a thread takes at once. They must share a scale.
constexpr std::int64_t span = 16;
constexpr std::int64_t widest_tile = 8;
constexpr std::int64_t most_grid_height = 65535;

/// The columns that a block computes. One row of nibbles gains more from a greater number of
/// blocks.
std::int64_t tile_of(const BlockMatvecVariant& variant) {
  return variant.rows == 1 && variant.bits == 4 ? widest_tile / 2 : widest_tile;
}

/// Each takes at least two spans, so that it loads one while it multiplies the other.
std::int64_t threads_of(const BlockMatvecVariant& variant) {
  constexpr std::uint64_t warp = 32;
  return static_cast<std::int64_t>(
      std::clamp(std::bit_floor<std::uint64_t>(variant.depth / span / 2), warp, 4 * warp));
}

/// `x` where it lies if it is row-major there, so that Plans for more rows share it.
Operand read_weights(const Tensor& x, Lowering& lowering) {
  const Operand found = lowering.read(x);
  const bool is_dense = found.layout.offset == 0 &&
                        same_strides(found.shape, found.layout.strides, dense_strides(found.shape));
  return is_dense ? found : lowering.read(x, x.dtype(), row_major(2));
}

}  // namespace

std::string block_matvec_source(const BlockMatvecVariant& variant) {
  return fmt::format(
      "using T = {};\nusing Scale = {};\nusing Zero = {};\n"
      "constexpr int bits = {}, block = {}, depth = {}, span = {};\n"
      "constexpr int rows = {}, tile = {}, threads = {};\nconstexpr bool has_zeros = {};{}",
      type_of(variant.dtype), type_of(variant.scales),
      variant.zeros == DType::float32 ? "float" : "unsigned char", variant.bits, variant.block,
      variant.depth, span, variant.rows, tile_of(variant), threads_of(variant),
      variant.zeros.has_value(), block_matvec_kernel);
}

bool claims_block_matvec(const Call& call) {
  // For more, it is faster to decode the weights once and use the tensor cores.
  constexpr std::int64_t most_rows = 16;
  using namespace block_product;
  const std::int64_t depth = call.shape(x).back();
  return call.input(x).size() / depth <= most_rows && depth % span == 0 &&
         call.output().shape(-1) >= widest_tile &&
         std::max(depth, call.output().shape(-1)) <= most_elements / 2 &&
         call.attr<std::int64_t>("block_size") % span == 0;
}

void lower_block_matvec(const Call& call, Lowering& lowering, Context& context) {
  using namespace block_product;
  const DType dtype = lowering.storage_dtype(call.output());
  const Order order = row_major(call.shape(x).size());
  const Operand input = lowering.read(call.input(x), dtype, order);
  const Operand codes = read_weights(call.input(bytes), lowering);
  const Tensor halves = half_scales_of(call);
  const Operand own_scales = read_weights(halves.defined() ? halves : call.input(scales), lowering);
  const std::optional<Scalar> zero =
      call.input(zero_points).ndim() == 0 ? uniform_value(call.input(zero_points)) : std::nullopt;
  const Operand zeros = zero ? Operand() : read_weights(call.input(zero_points), lowering);
  const auto [result, bias, residual] = write_with_sums(dtype, order, lowering);

  const std::int64_t depth = input.shape.back();
  const std::int64_t rows = element_count(input.shape) / depth;
  const std::int64_t columns = codes.shape[0];
  const std::int64_t rows_in_a_block = rows > 2 ? 4 : rows;
  const BlockMatvecVariant variant{dtype,
                                   call.attr<int>("bits"),
                                   call.attr<std::int64_t>("block_size"),
                                   depth,
                                   rows_in_a_block,
                                   own_scales.dtype,
                                   zeros.defined() ? std::optional(zeros.dtype) : std::nullopt};
  const std::int64_t tiles = ceil_div(columns, tile_of(variant));
  const std::int64_t layers = ceil_div(tiles, most_grid_height);
  const auto threads = static_cast<unsigned>(threads_of(variant));
  gpu::Dispatch dispatch{
      .blocks = {static_cast<unsigned>(ceil_div(rows, rows_in_a_block)),
                 static_cast<unsigned>(ceil_div(tiles, layers)), static_cast<unsigned>(layers)},
      .threads = {threads, 1, 1}};
  for (const Operand& each : {result, input, codes, own_scales, zeros, bias, residual})
    dispatch.arguments.push_back(address_of(each));
  for (const std::int64_t number : {rows, columns, zero ? zero->as<std::int64_t>() : 0})
    dispatch.arguments.push_back({.value = number});
  dispatch.arguments.push_back({gpu::Argument::in_graph});
  lowering.emit(make_launch(context, gpu::Program{.source = block_matvec_source(variant),
                                                  .dispatches = {dispatch}}),
                {input, codes, own_scales, zeros, bias, residual}, {result});
}

}  // namespace plait::cuda
