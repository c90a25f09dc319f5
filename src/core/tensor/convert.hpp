// Reading and writing elements of any dtype in host memory.
#pragma once

#include <cstddef>

#include "core/tensor/layout.hpp"

namespace plait {

inline bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
/// The largest finite value of a floating-point dtype.
double largest_finite(DType dtype);

/// Converts `count` elements; the steps are in elements. Floats round to the nearest even, and
/// become integers by truncation. Integers wrap around. A narrow dtype must hold the number
/// exactly.
void convert(const std::byte* source, DType from, std::int64_t source_step, std::byte* destination,
             DType to, std::int64_t destination_step, std::int64_t count);

/// Converts a strided array to a row-major one.
void convert(const std::byte* source, DType from, const Shape& shape, const Strides& strides,
             std::byte* destination, DType to);

Scalar load_scalar(const std::byte* source, DType dtype);
void store_scalar(Scalar value, std::byte* destination, DType dtype);

/// Calls `function` with a zero of the widest C++ type of `dtype`'s kind: double, uint64_t for
/// uint64, and int64_t for the rest.
template <class Function>
void with_wide_type(DType dtype, const Function& function) {
  if (is_floating(unpacked_dtype(dtype))) {
    function(double{});
  } else if (dtype == DType::uint64) {
    function(std::uint64_t{});
  } else {
    function(std::int64_t{});
  }
}

}  // namespace plait
