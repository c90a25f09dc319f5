#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace plait {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  bool_,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  // The rest are storage-only dtypes: see is_narrow().
  int4,
  uint4,
  int2,
  uint2,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float6_e2m3fn,
  float6_e3m2fn,
  float4_e2m1fn,
};

/// The name that NumPy or its ml_dtypes package uses: "float32", "bool", "int4".
std::string_view to_string(DType dtype);
/// The inverse of to_string(). Throws for any other name.
DType parse_dtype(std::string_view name);

/// The number of bits that one element takes in memory.
int bit_width(DType dtype);
bool is_floating(DType dtype);
/// True for the signed and unsigned integers, and false for bool.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// Whether the dtype is storage-only, as all after float64 are. Each element takes one byte. Such
/// tensors can be viewed, gathered, concatenated and converted, but support no arithmetic, and
/// count as neither floats nor integers.
inline bool is_narrow(DType dtype) { return dtype > DType::float64; }
/// For a storage-only dtype, whichever of int8, uint8 and float32 holds all of its values. Any
/// other dtype is returned unchanged.
DType unpacked_dtype(DType dtype);

/// The dtype that two operands are promoted to. As in PyTorch, any float wins over any integer.
DType result_type(DType a, DType b);

/// A C++ arithmetic type that has a dtype.
template <class T>
concept Arithmetic = std::is_arithmetic_v<T> && sizeof(T) <= 8;

/// The dtype of a C++ arithmetic type.
template <Arithmetic T>
inline constexpr DType dtype_of = [] {
  constexpr bool sign = std::is_signed_v<T>;
  // NOLINTNEXTLINE(bugprone-branch-clone): it takes the discarded branches for clones.
  if constexpr (std::is_same_v<T, bool>) {
    return DType::bool_;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (sizeof(T) == 1) {
    return sign ? DType::int8 : DType::uint8;
  } else if constexpr (sizeof(T) == 2) {
    return sign ? DType::int16 : DType::uint16;
  } else if constexpr (sizeof(T) == 4) {
    return sign ? DType::int32 : DType::uint32;
  } else {
    return sign ? DType::int64 : DType::uint64;
  }
}();

}  // namespace plait
