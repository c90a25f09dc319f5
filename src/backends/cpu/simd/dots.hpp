// A matrix times the transpose of another, where the first has too few rows to pay for packing.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

/// Rows of adjacent floats, `step` apart.
struct RowList {
  const float* first;
  std::int64_t count;
  std::int64_t step;
};

/// c[i][j] = a[i] · b[j], for rows of `size` floats. `b` is read once.
void dot_products(const RowList& a, const RowList& b, std::int64_t size, float* c,
                  std::int64_t c_step);

/// The largest absolute value in rows of `size` floats, or NaN if there is one.
float largest_magnitude(const RowList& rows, std::int64_t size);

}  // namespace plait::cpu::simd
