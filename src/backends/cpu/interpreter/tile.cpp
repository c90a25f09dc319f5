#include "backends/cpu/interpreter/tile.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/simd/bfloat16.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

template <class T>
using TileBuffer = std::array<T, tile_capacity>;

template <class T>
Tile dense_tile(TileBuffer<T>& buffer, TileSize size, DType dtype = dtype_of<T>) {
  return {reinterpret_cast<std::byte*>(buffer.data()), dtype, size.columns, 1};
}

simd::Rows rows_of(const Tile& tile) {
  return {reinterpret_cast<float*>(tile.data), tile.row_step, tile.column_step == 0};
}

template <class From, class To>
void by_rows(void (*convert_row)(const From*, To*, std::int64_t), const Tile& source,
             const Tile& destination, TileSize size) {
  for (std::int64_t i = 0; i < size.rows; ++i) {
    convert_row(reinterpret_cast<const From*>(source.at(i, 0).data),
                reinterpret_cast<To*>(destination.at(i, 0).data), size.columns);
  }
}

/// Calls `visit(row, column, element, count)` for each run of elements that share one index.
/// `element` is the tile at the first of them.
template <class Visit>
void for_each_indexed(const Tile& tile, const Tile& indices, const Instruction::Index& index,
                      TileSize size, const Visit& visit) {
  const std::int64_t run = indices.column_step == 0 ? size.columns : 1;
  const TileSize distinct{size.rows, size.columns / run};
  TileBuffer<std::int64_t> values;
  move_tile(indices, dense_tile(values, distinct), distinct);
  const std::int64_t* next = values.data();
  for (std::int64_t row = 0; row < size.rows; ++row) {
    for (std::int64_t column = 0; column < size.columns; column += run) {
      Tile element = tile.at(row, column);
      element.data = advanced(element.data, tile.dtype,
                              resolve_index(*next++, index.size, index.wraps) * index.stride);
      visit(row, column, element, run);
    }
  }
}

template <class T>
void scatter_as(const Tile& values, const Tile& indices, const Instruction::Index& index,
                const Tile& destination, TileSize size) {
  TileBuffer<T> terms;
  move_tile(values, dense_tile(terms, size), size);
  for_each_indexed(
      destination, indices, index, size,
      [&](std::int64_t row, std::int64_t column, const Tile& first, std::int64_t count) {
        T* sums = reinterpret_cast<T*>(first.data);
        for (std::int64_t i = 0; i < count; ++i)
          sums[i * first.column_step] += terms[(row * size.columns) + column + i];
      });
}

}  // namespace

DType register_dtype(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::uint64) return dtype;
  return is_integer(dtype) ? DType::int64 : DType::float32;
}

void move_tile(const Tile& source, const Tile& destination, TileSize size) {
  const bool floats = source.dtype == DType::float32 && destination.dtype == DType::float32;
  const auto converts = [&](DType from, DType to) {
    return source.dtype == from && destination.dtype == to && source.column_step == 1 &&
           destination.column_step == 1;
  };
  if (floats && destination.column_step == 1 &&
      (source.column_step == 1 || source.column_step == 0)) {
    const simd::Rows rows = rows_of(source);
    (source.column_step == 1 ? simd::copy_rows : simd::fill_rows)(&rows, rows_of(destination),
                                                                  size.rows, size.columns);
  } else if (floats && destination.column_step == 1 && source.row_step == 1) {
    const simd::Rows columns{reinterpret_cast<float*>(source.data), source.column_step};
    simd::transpose_rows(&columns, rows_of(destination), size.rows, size.columns);
  } else if (converts(DType::float32, DType::bfloat16)) {
    by_rows(simd::narrow, source, destination, size);
  } else if (converts(DType::bfloat16, DType::float32)) {
    by_rows(simd::widen, source, destination, size);
  } else if (size.rows > size.columns) {
    for (std::int64_t i = 0; i < size.columns; ++i) {
      convert(source.at(0, i).data, source.dtype, source.row_step, destination.at(0, i).data,
              destination.dtype, destination.row_step, size.rows);
    }
  } else {
    for (std::int64_t i = 0; i < size.rows; ++i) {
      convert(source.at(i, 0).data, source.dtype, source.column_step, destination.at(i, 0).data,
              destination.dtype, destination.column_step, size.columns);
    }
  }
}

void cast_tile(const Tile& source, DType dtype, const Tile& destination, TileSize size) {
  if (dtype == destination.dtype) return move_tile(source, destination, size);
  TileBuffer<std::uint64_t> buffer;
  const Tile narrow = dense_tile(buffer, size, dtype);
  move_tile(source, narrow, size);
  move_tile(narrow, destination, size);
}

void sum_rows(float* first, std::int64_t step, TileSize size, float* sums) {
  const simd::Rows rows{first, step};
  simd::add_rows(&rows, {sums, 0}, size.rows, size.columns);
}

TileFunction::TileFunction(const Op& op, DType operand_dtype, DType result_dtype)
    : op_(&op), operand_dtype_(operand_dtype), result_dtype_(result_dtype) {
  // As floats, bools stay 0 or 1 under these, but not under arithmetic.
  static constexpr std::array logical{&equal_op, &not_equal_op, &maximum_op, &minimum_op,
                                      &where_op};
  if (register_dtype(operand_dtype) == DType::float32 &&
      (operand_dtype != DType::bool_ || std::ranges::count(logical, &op) > 0)) {
    vectorized_ = simd::find_map(op.name);
  }
}

void TileFunction::operator()(std::span<const Tile> operands, const Tile& result,
                              TileSize size) const {
  if (vectorized_ != nullptr) {
    std::array<simd::Rows, 3> rows{};
    std::ranges::transform(operands, rows.begin(), rows_of);
    vectorized_(rows.data(), rows_of(result), size.rows, size.columns);
    return;
  }
  with_function(op_->scalar, operand_dtype_, [&]<class T>(T (*function)(T, T, T)) {
    std::array<TileBuffer<T>, 3> values;
    for (std::size_t i = 0; i < operands.size(); ++i)
      move_tile(operands[i], dense_tile(values[i], size), size);
    auto& [a, b, c] = values;
    for (std::int64_t i = 0; i < size.rows * size.columns; ++i) {
      a[i] = function(a[i], operands.size() > 1 ? b[i] : T{}, operands.size() > 2 ? c[i] : T{});
    }
    cast_tile(dense_tile(a, size), is_half(result_dtype_) ? DType::float32 : result_dtype_, result,
              size);
  });
}

void gather_tile(const Tile& source, const Tile& indices, const Instruction::Index& index,
                 const Tile& destination, TileSize size) {
  for_each_indexed(
      source, indices, index, size,
      [&](std::int64_t row, std::int64_t column, const Tile& first, std::int64_t count) {
        convert(first.data, first.dtype, first.column_step, destination.at(row, column).data,
                destination.dtype, destination.column_step, count);
      });
}

void scatter_tile(const Tile& values, const Tile& indices, const Instruction::Index& index,
                  const Tile& destination, TileSize size) {
  // Integers are added unsigned, so that they wrap around.
  auto scatter =
      bit_width(destination.dtype) == 32 ? scatter_as<std::uint32_t> : scatter_as<std::uint64_t>;
  if (destination.dtype == DType::float32) scatter = scatter_as<float>;
  if (destination.dtype == DType::float64) scatter = scatter_as<double>;
  scatter(values, indices, index, destination, size);
}

}  // namespace plait::cpu
