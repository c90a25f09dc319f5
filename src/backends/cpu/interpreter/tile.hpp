// The interpreter's registers hold tiles, small matrices of any dtype. These are their operations.
#pragma once

#include "backends/cpu/simd/maps.hpp"
#include "compiler/lowering/kernel.hpp"

namespace plait::cpu {

struct TileSize {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

/// `data` advanced by `count` elements, which may be negative.
inline std::byte* advanced(std::byte* data, DType dtype, std::int64_t count) {
  return data + static_cast<std::ptrdiff_t>(byte_size(dtype, count));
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

/// The most elements in a tile. A handful of registers then fit in the first-level cache.
inline constexpr std::int64_t tile_capacity = 1024;

/// The dtype of the registers that hold `dtype`. Bools are floats, to mix with them in vectors.
DType register_dtype(DType dtype);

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
  TileFunction(const Op& op, DType operand_dtype, DType result_dtype);

  void operator()(std::span<const Tile> operands, const Tile& result, TileSize size) const;

 private:
  const Op* op_ = nullptr;
  DType operand_dtype_{};
  DType result_dtype_{};
  /// If null, the table's own function is called for each element.
  simd::Map vectorized_ = nullptr;
};

/// Reads the elements of `source` at offsets of `indices` times `index.stride`.
void gather_tile(const Tile& source, const Tile& indices, const Instruction::Index& index,
                 const Tile& destination, TileSize size);
/// Adds `values` to the elements of `destination` at the same kind of offsets.
void scatter_tile(const Tile& values, const Tile& indices, const Instruction::Index& index,
                  const Tile& destination, TileSize size);

}  // namespace plait::cpu
