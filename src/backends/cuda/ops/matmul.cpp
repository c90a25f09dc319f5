// Matmuls: fitting strided and broadcast operands to the one batch axis that cuBLAS has.
#include <algorithm>
#include <numeric>

#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::cuda {
namespace {

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// `x` broadcast to `batch`.
Operand with_batch(Operand x, const Shape& batch) {
  Shape shape = batch;
  shape.insert(shape.end(), x.shape.end() - 2, x.shape.end());
  x.layout.strides = broadcast_strides(x.shape, x.layout.strides, shape);
  x.shape = std::move(shape);
  return x;
}

/// `x` reshaped to [batch, rows, columns], if cuBLAS can read that in place.
std::optional<Matmul::Matrix> as_matrix(const Operand& x, std::int64_t batch) {
  const std::int64_t columns = x.shape.back();
  const std::int64_t rows = element_count(x.shape) / batch / columns;
  const auto strides = reshape_strides(x.shape, x.layout.strides, {batch, rows, columns});
  if (!strides || (batch > 1 && (*strides)[0] < 0)) return {};
  for (const bool column_major : {false, true}) {
    const auto [lines, length] = column_major ? std::pair(columns, rows) : std::pair(rows, columns);
    const std::int64_t pitch = lines > 1 ? (*strides)[column_major ? 2 : 1] : length;
    const bool adjacent = length == 1 || (*strides)[column_major ? 1 : 2] == 1;
    if (!adjacent || pitch < length || pitch > most_elements) continue;
    const std::size_t alignment = std::gcd(byte_size(x.dtype, x.layout.offset), gpu::vector_bytes);
    return Matmul::Matrix{column_major, pitch, batch > 1 ? (*strides)[0] : 0,
                          static_cast<std::uint32_t>(alignment)};
  }
  return {};
}

/// cuBLAS takes codes only with the depth innermost on both sides.
Matmul problem_of_codes(const Call& call) {
  const std::int64_t depth = call.shape(0).back();
  return {.dtype = call.attr<DType>("format"),
          .rows = call.input(0).size() / depth,
          .columns = call.output().shape(-1),
          .depth = depth,
          .a = {.pitch = depth, .alignment = gpu::vector_bytes},
          .b = {.column_major = true, .pitch = depth, .alignment = gpu::vector_bytes}};
}

}  // namespace

bool claims_code_matmul(const Call& call, int architecture, Libraries& libraries) {
  constexpr int first_with_float8 = 89;
  // With more terms, an int32 sum may overflow.
  constexpr std::int64_t most_depth = 1 << 15;
  if (call.input(0).size() == 0 || call.output().size() == 0) return false;
  const Matmul problem = problem_of_codes(call);
  return (problem.dtype == DType::int8 || architecture >= first_with_float8) &&
         problem.depth <= most_depth && problem.depth % gpu::vector_bytes == 0 &&
         problem.columns % 4 == 0 && std::max(problem.rows, problem.columns) <= most_elements &&
         libraries.find(problem) != nullptr;
}

void lower_code_matmul(const Call& call, Lowering& lowering, Libraries& libraries) {
  const Order order = row_major(call.shape(0).size());
  const Operand a = lowering.read(call.input(0), DType::uint8, order);
  const Operand b = lowering.read(call.input(1), DType::uint8, row_major(2));
  const Operand result = lowering.write(call.output(), call.output().dtype(), order);
  lowering.emit(make_launch(libraries.find(problem_of_codes(call)), {result, a, b, {}, {}}), {a, b},
                {result});
}

bool claims_matmul(const Call& call, DType dtype) {
  const Shape& shape = call.output().shape();
  return is_floating(dtype) && std::max({element_count(shape) / shape.back(), shape.back(),
                                         call.shape(0).back()}) <= most_elements;
}

void lower_matmul(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Shape& shape = call.output().shape();
  Operand a = with_batch(lowering.read(call.input(0), dtype), batch_of(shape));
  Operand b = lowering.read(call.input(1), dtype);

  Matmul problem{.dtype = dtype, .columns = shape.back(), .depth = a.shape.back()};
  // One matrix for the whole batch makes one tall matmul, which is faster than many.
  if (element_count(batch_of(b.shape)) > 1) {
    problem.batch = element_count(batch_of(shape));
    b = with_batch(b, batch_of(shape));
  }
  // The rows then keep their order in memory, as when a model puts the batch axis second.
  Order order = row_major(shape.size());
  if (problem.batch == 1 && !as_matrix(a, 1)) {
    order = order_of(a.shape, a.layout.strides);
    std::erase(order, std::ssize(shape) - 1);
    order.push_back(static_cast<int>(shape.size()) - 1);
    a.shape = arranged_by(a.shape, order);
    a.layout.strides = arranged_by(a.layout.strides, order);
  }
  problem.rows = element_count(shape) / problem.batch / problem.columns;
  if (shape.size() > 2) problem.samples = shape.front();

  const auto fit = [&](Operand& x) {
    if (!as_matrix(x, problem.batch)) {
      const std::size_t rank = x.shape.size();
      x = copy_of(x, dtype, x.shape, row_major(rank), Shape(rank), lowering, libraries.context());
    }
    return as_matrix(x, problem.batch).value();
  };
  problem.a = fit(a);
  problem.b = fit(b);
  if (suits_matvec(problem))
    return lower_matvec(problem, a, b, order, lowering, libraries.context());
  const auto find = [&](Fusion fusion) {
    problem.fusion = fusion;
    return libraries.find(problem);
  };
  emit_fused(find, a, b, order, lowering, libraries.context());
}

}  // namespace plait::cuda
