// The interpreter's registers hold tiles, small matrices of any dtype. These are their operations.
#pragma once

#include <array>

#include "backends/cpu/interpreter/simd/maps.hpp"
#include "compiler/lowering/kernel.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cpu {

struct TileSize {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

/// byte_size(), inline, for the dtypes that kernels see.
inline int width_of(DType dtype) {
  static constexpr std::array<std::uint8_t, 13> widths{1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return is_narrow(dtype) ? 1 : widths[static_cast<std::size_t>(dtype)];
}

/// `data` advanced by `count` elements, which may be negative.
inline std::byte* advanced(std::byte* data, DType dtype, std::int64_t count) {
  return data + (width_of(dtype) * count);
}

/// Where the elements of a tile are. The steps are in elements.
struct Tile {
  std::byte* data;
  DType dtype;
  std::int64_t row_step;
  std::int64_t column_step;

  [[nodiscard]] Tile at(std::int64_t row, std::int64_t column) const {
    return {advanced(data, dtype, (row * row_step) + (column * column_step)), dtype, row_step,
            column_step};
  }
};

/// The elements in a tile, unless its kernel needs few registers. A handful of them then fit in the
/// first-level cache. It is also the most that a scatter or an op without vector code
/// takes.
inline constexpr std::int64_t tile_capacity = 1024;

/// A larger tile would be too long a task.
inline constexpr std::int64_t most_tile_elements = 8 * tile_capacity;

/// The dtype of the registers that hold `dtype`.
inline DType register_dtype(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

/// Copies and converts.
void move_tile(const Tile& source, const Tile& destination, TileSize size);
/// move_tile() into a register, with the values first cast to the range and precision of `dtype`.
void cast_tile(const Tile& source, DType dtype, const Tile& destination, TileSize size);

/// Adds up rows that are `step` apart.
void sum_rows(float* first, std::int64_t step, TileSize size, float* sums);

/// An op of the scalar table, applied to registers. The result may overwrite an operand.
class TileFunction {
 public:
  TileFunction() = default;
  TileFunction(const Op& op, DType operand_dtype);

  /// If not, the table's own function is called for each element.
  [[nodiscard]] bool is_vectorized() const { return code_.map != nullptr; }

  /// The operands are pointers, since copying a Tile that was just written stalls the processor.
  void operator()(std::span<const Tile* const> operands, const Tile& result, TileSize size) const;
  /// Combines `total` with `term`, in place.
  void operator()(const Tile& total, const Tile& term, TileSize size) const {
    (*this)(std::array{&total, &term}, total, size);
  }
  [[nodiscard]] bool can_fold() const { return code_.fold != nullptr; }
  /// Reduces each row of `source`, whose columns are adjacent, to an element of the row `results`.
  void fold(const Tile& source, const Tile& results, TileSize size) const;

 private:
  const Op* op_ = nullptr;
  DType operand_dtype_{};
  simd::VectorCode code_;
};

/// The offsets that the indices stand for. Those that a row or a column shares are resolved once,
/// and `buffer` must have room for the rest.
Tile resolve_tile(const Tile& indices, const Instruction::Index& index, std::int64_t* buffer,
                  TileSize size);
/// Reads the elements of `source` at offsets of `indices` times `index.stride`.
void gather_tile(const Tile& source, const Tile& indices, const Instruction::Index& index,
                 const Tile& destination, TileSize size);
/// Adds `values` to the elements of `destination` at the same kind of offsets.
void scatter_tile(const Tile& values, const Tile& indices, const Instruction::Index& index,
                  const Tile& destination, TileSize size);

}  // namespace plait::cpu
