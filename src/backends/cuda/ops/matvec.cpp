// A weight matrix times one or two vectors, as in decoding. It takes as long as reading the matrix,
// so each warp starts on its row while the launches before it still run, which cuBLAS cannot do.
#include <bit>

#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::cuda {
namespace {

/// It follows the definitions that matvec_source() writes. A warp computes one column.
constexpr std::string_view matvec_kernel = R"(
constexpr int width = 16 / sizeof(T);

extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    T* result, const T* x, const T* weights, const T* bias, const T* residual, i64 x_pitch,
    i64 pitch, int columns, int depth, int has_fixed_weights, int in_graph) {
  const int column = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const T* const own = weights + min(column, columns - 1) * pitch;
  // Loads are unconditional, so that a thread waits for all of them at once.
  const auto place = [&](int start, int j) { return min(start + j * 32 * width, depth - width); };
  uint4 words[burst];
  const auto load = [&](int start) {
#pragma unroll
    for (int j = 0; j < burst; ++j) words[j] = __ldcs(reinterpret_cast<const uint4*>(own + place(start, j)));
  };
  // Outside a graph, an earlier launch may still be packing even fixed weights.
  const bool starts_early = has_fixed_weights && in_graph;
  if (starts_early) load(lane * width);
  await_inputs();
  if (column >= columns) return;

  float sums[rows]{};
  for (int start = lane * width; start < depth; start += burst * 32 * width) {
    if (!starts_early || start > lane * width) load(start);
#pragma unroll
    for (int j = 0; j < burst; ++j) {
      T elements[width];
      memcpy(elements, &words[j], sizeof elements);
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        float factors[width], sum = 0;
        load_vector(factors, x + row * x_pitch + place(start, j));
#pragma unroll
        for (int i = 0; i < width; ++i) sum += factors[i] * float(elements[i]);
        sums[row] += start + j * 32 * width < depth ? sum : 0;
      }
    }
  }
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    float sum = sums[row];
#pragma unroll
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
    if (lane != 0) continue;
    const i64 at = i64(row) * columns + column;
    if (bias) sum += float(bias[column]);
    if (residual) sum += float(residual[at]);
    result[at] = T(sum);
  }
}
)";

constexpr unsigned matvec_threads = 256;

/// The loads that a thread waits for at once. With few columns, it takes more of them to keep the
/// memory busy.
std::int64_t burst_for(const Matmul& problem) {
  constexpr std::int64_t bytes_in_flight = 16 << 20;
  constexpr std::int64_t warp_bytes = 32 * gpu::vector_bytes;
  const auto row_bytes = static_cast<std::int64_t>(byte_size(problem.dtype, problem.depth));
  const std::int64_t loads = std::min(bytes_in_flight / problem.columns, row_bytes) / warp_bytes;
  return static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(std::bit_floor<std::uint64_t>(loads), 4, 16));
}

}  // namespace

std::string matvec_source(DType dtype, std::int64_t rows, std::int64_t burst) {
  return fmt::format("using T = {};\nconstexpr int rows = {}, burst = {};{}", type_of(dtype), rows,
                     burst, matvec_kernel);
}

bool suits_matvec(const Matmul& problem) {
  // More rows need tensor cores, and fewer columns would leave multiprocessors idle.
  constexpr std::int64_t most_rows = 2;
  constexpr std::int64_t fewest_columns = 512;
  // A row fills at least one load of the whole warp, and a lane's sum stays short enough to be
  // exact.
  constexpr std::int64_t least_depth = 256;
  constexpr std::int64_t most_depth = 1 << 16;
  const auto is_aligned = [&](const Matmul::Matrix& matrix) {
    return matrix.alignment == gpu::vector_bytes &&
           byte_size(problem.dtype, matrix.pitch) % gpu::vector_bytes == 0;
  };
  return problem.dtype != DType::float64 && problem.batch == 1 && problem.rows <= most_rows &&
         problem.columns >= fewest_columns && problem.depth >= least_depth &&
         problem.depth <= most_depth && !problem.a.column_major && problem.b.column_major &&
         is_aligned(problem.a) && is_aligned(problem.b) &&
         byte_size(problem.dtype, problem.depth) % gpu::vector_bytes == 0;
}

void lower_matvec(const Matmul& problem, const Operand& x, const Operand& weights,
                  const Order& order, Lowering& lowering, Context& context) {
  const DType dtype = problem.dtype;
  const auto [result, bias, residual] = write_with_sums(dtype, order, lowering);

  const auto blocks = static_cast<unsigned>(ceil_div(problem.columns, matvec_threads / 32));
  gpu::Dispatch dispatch{.blocks = {blocks, 1, 1}, .threads = {matvec_threads, 1, 1}};
  for (const Operand& each : {result, x, weights, bias, residual})
    dispatch.arguments.push_back(address_of(each));
  for (const std::int64_t number :
       {problem.a.pitch, problem.b.pitch, problem.columns, problem.depth})
    dispatch.arguments.push_back({.value = number});
  const bool is_fixed = lowering.buffer(weights).kind == Buffer::Kind::constant;
  dispatch.arguments.insert(dispatch.arguments.end(),
                            {{.value = is_fixed}, {gpu::Argument::in_graph}});
  lowering.emit(make_launch(context, gpu::Program{.source = matvec_source(dtype, problem.rows,
                                                                          burst_for(problem)),
                                                  .dispatches = {dispatch}}),
                {x, weights, bias, residual}, {result});
}

}  // namespace plait::cuda
