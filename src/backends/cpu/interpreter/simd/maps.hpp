// The ops of the scalar table that have vector code, and the reductions over them.
#pragma once

#include <cstdint>
#include <string_view>

#include "plait/dtype.hpp"

namespace plait::cpu::simd {

/// The floats in the widest vector.
inline constexpr std::int64_t most_lanes = 16;
/// How many copies of its one value a row of a uniform operand holds.
inline constexpr std::int64_t uniform_length = 256;

/// Rows of adjacent elements, `step` elements apart.
struct Rows {
  void* data;
  std::int64_t step;
  /// For an operand of a Map: the elements of each row are equal.
  bool is_uniform = false;

  template <class T>
  [[nodiscard]] T* row(std::int64_t i) const {
    return static_cast<T*>(data) + (i * step);
  }
};

/// The scalar table's own function. Vector code leaves rare arguments to it.
using Exact = double (*)(double, double, double);
/// The result may overwrite an operand of its dtype.
using Map = void (*)(const Rows* operands, const Rows& result, std::int64_t rows,
                     std::int64_t columns, Exact exact);
/// Reduces each row, which is not empty, to one element of `results`.
using Fold = void (*)(const Rows& source, void* results, std::int64_t rows, std::int64_t columns);

/// An op's code for the best available instruction set. Either may be null.
struct VectorCode {
  Map map = nullptr;
  Fold fold = nullptr;
};

/// Arithmetic and functions of float32 or float64.
VectorCode find_real_code(std::string_view op_name, DType dtype);
/// Arithmetic of integers, and the comparisons and `where` of any dtype but the halves.
VectorCode find_loop_code(std::string_view op_name, DType dtype);

/// Adds up rows of floats, into one.
void add_rows(Rows source, float* sums, std::int64_t rows, std::int64_t columns);

}  // namespace plait::cpu::simd
