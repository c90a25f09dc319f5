#include "backends/cpu/interpreter/tile.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/interpreter/simd/moves.hpp"
#include "backends/cpu/memory.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

template <class T>
struct alignas(cache_line) TileBuffer : std::array<T, tile_capacity> {};

template <class T>
Tile dense_tile(TileBuffer<T>& buffer, TileSize size, DType dtype = dtype_of<T>) {
  return {reinterpret_cast<std::byte*>(buffer.data()), dtype, size.columns, 1};
}

simd::Rows rows_of(const Tile& tile) { return {tile.data, tile.row_step, tile.column_step == 0}; }
simd::Block block_of(const Tile& tile) { return {tile.data, tile.row_step, tile.column_step}; }

/// Calls `visit(row, column, size)` for parts of a tile that each fit in a TileBuffer.
template <class Visit>
void in_parts(TileSize size, const Visit& visit) {
  if (size.rows * size.columns <= tile_capacity) return visit(0, 0, size);
  const std::int64_t columns = std::min(size.columns, tile_capacity);
  const std::int64_t rows = tile_capacity / columns;
  for (std::int64_t row = 0; row < size.rows; row += rows) {
    for (std::int64_t column = 0; column < size.columns; column += columns)
      visit(row, column,
            TileSize{std::min(rows, size.rows - row), std::min(columns, size.columns - column)});
  }
}

/// Moves a tile by way of a dense one of `dtype`.
void move_through(DType dtype, const Tile& source, const Tile& destination, TileSize size) {
  TileBuffer<std::uint64_t> buffer;
  in_parts(size, [&](std::int64_t row, std::int64_t column, TileSize part) {
    const Tile between = dense_tile(buffer, part, dtype);
    move_tile(source.at(row, column), between, part);
    move_tile(between, destination.at(row, column), part);
  });
}

TileSize distinct_in(const Tile& tile, TileSize size) {
  return {tile.row_step == 0 ? 1 : size.rows, tile.column_step == 0 ? 1 : size.columns};
}

/// A dense tile of the distinct elements, as a tile of them all.
Tile spread_over(const Tile& dense, TileSize distinct) {
  return {dense.data, dense.dtype, distinct.rows > 1 ? distinct.columns : 0,
          distinct.columns > 1 ? 1 : 0};
}

template <class T>
void scatter_as(const Tile& values, const Tile& offsets, const Tile& destination, TileSize size) {
  TileBuffer<T> terms;
  move_tile(values, dense_tile(terms, size), size);
  const std::int64_t step = destination.column_step;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const T* const term = &terms[row * size.columns];
    const auto* const offset = reinterpret_cast<const std::int64_t*>(offsets.at(row, 0).data);
    T* const sums = reinterpret_cast<T*>(destination.at(row, 0).data);
    if (offsets.column_step == 0) {
      T* const run = sums + *offset;
      for (std::int64_t i = 0; i < size.columns; ++i) run[i * step] += term[i];
    } else {
      for (std::int64_t i = 0; i < size.columns; ++i) sums[offset[i] + (i * step)] += term[i];
    }
  }
}

}  // namespace

void move_tile(const Tile& source, const Tile& destination, TileSize size) {
  if (source.dtype == destination.dtype) {
    return simd::copy_block(width_of(source.dtype), block_of(source), block_of(destination),
                            size.rows, size.columns);
  }
  // A number that is repeated is converted once.
  if (const TileSize distinct = distinct_in(source, size);
      distinct.rows * distinct.columns < std::min(size.rows * size.columns, tile_capacity)) {
    TileBuffer<std::uint64_t> buffer;
    const Tile converted = dense_tile(buffer, distinct, destination.dtype);
    move_tile(source, converted, distinct);
    return move_tile(spread_over(converted, distinct), destination, size);
  }
  const auto is_one_run = [&](const Tile& x) {
    return x.column_step == 1 && (size.rows == 1 || x.row_step == size.columns);
  };
  const auto has_long_runs = [&](const Tile& x) {
    return is_one_run(x) || (x.column_step == 1 && size.columns >= simd::most_lanes);
  };
  if (!has_long_runs(source)) return move_through(source.dtype, source, destination, size);
  if (!has_long_runs(destination))
    return move_through(destination.dtype, source, destination, size);
  if ((is_half(source.dtype) || is_half(destination.dtype)) && source.dtype != DType::float32 &&
      destination.dtype != DType::float32)
    return move_through(DType::float32, source, destination, size);
  if (is_one_run(source) && is_one_run(destination)) size = {1, size.rows * size.columns};
  for (std::int64_t i = 0; i < size.rows; ++i) {
    const std::byte* const from = source.at(i, 0).data;
    std::byte* const to = destination.at(i, 0).data;
    if (!simd::convert_run(from, source.dtype, to, destination.dtype, size.columns))
      convert(from, source.dtype, 1, to, destination.dtype, 1, size.columns);
  }
}

void cast_tile(const Tile& source, DType dtype, const Tile& destination, TileSize size) {
  if (dtype == destination.dtype) return move_tile(source, destination, size);
  move_through(dtype, source, destination, size);
}

void sum_rows(float* first, std::int64_t step, TileSize size, float* sums) {
  simd::add_rows({first, step}, sums, size.rows, size.columns);
}

TileFunction::TileFunction(const Op& op, DType operand_dtype)
    : op_(&op),
      operand_dtype_(register_dtype(operand_dtype)),
      code_(simd::find_real_code(op.name, operand_dtype_)) {
  if (!is_vectorized()) code_ = simd::find_loop_code(op.name, operand_dtype_);
}

void TileFunction::operator()(std::span<const Tile* const> operands, const Tile& result,
                              TileSize size) const {
  if (is_vectorized()) {
    std::array<simd::Rows, 3> rows;
    for (std::size_t i = 0; i < operands.size(); ++i) rows[i] = rows_of(*operands[i]);
    return code_.map(rows.data(), rows_of(result), size.rows, size.columns, op_->scalar.real);
  }
  with_function(op_->scalar, operand_dtype_, [&]<class T>(T (*function)(T, T, T)) {
    std::array<TileBuffer<T>, 3> values;
    for (std::size_t i = 0; i < operands.size(); ++i)
      move_tile(*operands[i], dense_tile(values[i], size), size);
    auto& [a, b, c] = values;
    for (std::int64_t i = 0; i < size.rows * size.columns; ++i) {
      a[i] = function(a[i], operands.size() > 1 ? b[i] : T{}, operands.size() > 2 ? c[i] : T{});
    }
    move_tile(dense_tile(a, size), result, size);
  });
}

void TileFunction::fold(const Tile& source, const Tile& results, TileSize size) const {
  code_.fold(rows_of(source), results.data, size.rows, size.columns);
}

Tile resolve_tile(const Tile& indices, const Instruction::Index& index, std::int64_t* buffer,
                  TileSize size) {
  const TileSize distinct = distinct_in(indices, size);
  const std::int64_t count = distinct.rows * distinct.columns;
  const Tile offsets{reinterpret_cast<std::byte*>(buffer), DType::int64, distinct.columns, 1};
  const bool is_dense = indices.dtype == DType::int64 && indices.column_step == 1 &&
                        (distinct.rows == 1 || indices.row_step == distinct.columns);
  if (!is_dense) move_tile(indices, offsets, distinct);
  const auto* values =
      reinterpret_cast<const std::int64_t*>(is_dense ? indices.data : offsets.data);
  if (!simd::resolve_indices(values, buffer, count, index.wraps ? -index.size : 0, index.size,
                             index.stride)) {
    // One of these throws.
    for (std::int64_t i = 0; i < count; ++i) resolve_index(values[i], index.size, index.wraps);
  }
  return spread_over(offsets, distinct);
}

void gather_tile(const Tile& source, const Tile& indices, const Instruction::Index& index,
                 const Tile& destination, TileSize size) {
  TileBuffer<std::int64_t> offsets;
  TileBuffer<std::uint64_t> buffer;
  const bool is_direct = destination.dtype == source.dtype && destination.column_step == 1;
  const auto gather = [&](std::int64_t row, std::int64_t column, TileSize part) {
    const Tile to = destination.at(row, column);
    const Tile found = is_direct ? to : dense_tile(buffer, part, source.dtype);
    simd::gather_block(width_of(source.dtype), block_of(source.at(row, column)),
                       block_of(resolve_tile(indices.at(row, column), index, offsets.data(), part)),
                       block_of(found), part.rows, part.columns);
    if (!is_direct) move_tile(found, to, part);
  };
  const TileSize distinct = distinct_in(indices, size);
  is_direct&& distinct.rows* distinct.columns <= tile_capacity ? gather(0, 0, size)
                                                               : in_parts(size, gather);
}

void scatter_tile(const Tile& values, const Tile& indices, const Instruction::Index& index,
                  const Tile& destination, TileSize size) {
  // Integers are added unsigned, so that they wrap around.
  auto scatter =
      bit_width(destination.dtype) == 32 ? scatter_as<std::uint32_t> : scatter_as<std::uint64_t>;
  if (destination.dtype == DType::float32) scatter = scatter_as<float>;
  if (destination.dtype == DType::float64) scatter = scatter_as<double>;
  TileBuffer<std::int64_t> offsets;
  scatter(values, resolve_tile(indices, index, offsets.data(), size), destination, size);
}

}  // namespace plait::cpu
