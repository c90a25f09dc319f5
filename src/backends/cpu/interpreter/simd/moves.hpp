// Copies, conversions and gathers of small matrices.
#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait::cpu::simd {

/// A matrix. The steps are in elements, and may be zero or negative.
struct Block {
  void* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// Copies elements of `width` bytes. The two may be the same block, but may not overlap otherwise.
void copy_block(int width, const Block& source, const Block& result, std::int64_t rows,
                std::int64_t columns);

/// Converts adjacent elements, as plait::convert() does. It returns false, and leaves the work to
/// that, for floats beyond the range of int32, and for float16 without the processor's help.
/// A half converts only to and from float32.
bool convert_run(const void* source, DType from, void* result, DType to, std::int64_t count);

/// Turns indices into offsets, `stride` apart. A negative index counts from `size`. False unless
/// all are at least `lowest` and below `size`.
bool resolve_indices(const std::int64_t* indices, std::int64_t* offsets, std::int64_t count,
                     std::int64_t lowest, std::int64_t size, std::int64_t stride);

/// Copies the elements that lie `offsets` beyond those of `source`. The result's columns are
/// adjacent. Those of the int64 `offsets` are too, unless a row has only one.
void gather_block(int width, const Block& source, const Block& offsets, const Block& result,
                  std::int64_t rows, std::int64_t columns);

}  // namespace plait::cpu::simd
