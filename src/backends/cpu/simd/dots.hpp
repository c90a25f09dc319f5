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

/// c[i][j] = a[i] · b[j], for rows of `size` floats. `c` is dense, and `b` is read once.
void dot_products(const RowList& a, const RowList& b, std::int64_t size, float* c);

}  // namespace plait::cpu::simd
