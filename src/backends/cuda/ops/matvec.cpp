// A weight matrix times one or two vectors, as in decoding. It takes as long as reading the matrix,
// so each warp asks for its row while the launches before it still run, which cuBLAS cannot do.
#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::cuda {
namespace {

/// It follows the definitions that matvec_source() writes. A warp computes one column.
constexpr std::string_view matvec_kernel = R"(
constexpr int width = 16 / sizeof(T), burst = 8;

extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    T* result, const T* x, const T* weights, const T* bias, const T* residual, i64 x_pitch,
    i64 pitch, int columns, int depth, int prefetched_bytes) {
  const int column = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const T* const own = weights + min(column, columns - 1) * pitch;
#if __CUDA_ARCH__ >= 900
  // The second-level cache is coherent, so this is right even if the weights are being written.
  if (lane == 0 && prefetched_bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(own), "r"(prefetched_bytes));
#endif
  await_inputs();
  if (column >= columns) return;

  float sums[rows]{};
  for (int start = lane * width; start < depth; start += burst * 32 * width) {
    uint4 words[burst];
#pragma unroll
    for (int j = 0; j < burst; ++j) {
      if (const int at = start + j * 32 * width; at < depth)
        words[j] = __ldcs(reinterpret_cast<const uint4*>(own + at));
    }
#pragma unroll
    for (int j = 0; j < burst; ++j) {
      const int at = start + j * 32 * width;
      if (at >= depth) break;
      T elements[width];
      memcpy(elements, &words[j], sizeof elements);
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        float factors[width];
        load_vector(factors, x + row * x_pitch + at);
#pragma unroll
        for (int i = 0; i < width; ++i) sums[row] += factors[i] * float(elements[i]);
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

}  // namespace

std::string matvec_source(DType dtype, std::int64_t rows) {
  return fmt::format("using T = {};\nconstexpr int rows = {};{}", type_of(dtype), rows,
                     matvec_kernel);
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
  // For each warp. Together, those that wait on a large GPU fill a third of its cache.
  constexpr std::size_t most_prefetched_bytes = 4096;
  const DType dtype = problem.dtype;
  const Epilogue epilogue = lowering.epilogue(order.back(), {.relu = false, .clamp = false});
  Operand bias;
  Operand residual;
  if (epilogue.bias.defined())
    bias = lowering.read(epilogue.bias, dtype, row_major(epilogue.bias.ndim()));
  if (epilogue.residual.defined()) residual = lowering.read(epilogue.residual, dtype, order);
  const Operand result = lowering.write(epilogue.result, dtype, order);

  const auto blocks = static_cast<unsigned>(ceil_div(problem.columns, matvec_threads / 32));
  gpu::Dispatch dispatch{.blocks = {blocks, 1, 1}, .threads = {matvec_threads, 1, 1}};
  for (const Operand& each : {result, x, weights, bias, residual})
    dispatch.arguments.push_back(address_of(each));
  const auto prefetched =
      static_cast<std::int64_t>(std::min(byte_size(dtype, problem.depth), most_prefetched_bytes));
  for (const std::int64_t number :
       {problem.a.pitch, problem.b.pitch, problem.columns, problem.depth, prefetched})
    dispatch.arguments.push_back({.value = number});
  lowering.emit(make_launch(context, gpu::Program{.source = matvec_source(dtype, problem.rows),
                                                  .dispatches = {dispatch}}),
                {x, weights, bias, residual}, {result});
}

}  // namespace plait::cuda
