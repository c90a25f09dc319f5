#include "plait/dtype.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "core/support/fail.hpp"
#include "core/support/names.hpp"
#include "core/tensor/narrow.hpp"

namespace plait {
namespace {

enum class Family : std::uint8_t { boolean, natural, integer, real, narrow };

struct Row {
  std::string_view name;
  Family family;
  int bits;
};

/// In the order of DType.
constexpr std::array<Row, 25> table{{
    {"bool", Family::boolean, 8},           {"uint8", Family::natural, 8},
    {"uint16", Family::natural, 16},        {"uint32", Family::natural, 32},
    {"uint64", Family::natural, 64},        {"int8", Family::integer, 8},
    {"int16", Family::integer, 16},         {"int32", Family::integer, 32},
    {"int64", Family::integer, 64},         {"float16", Family::real, 16},
    {"bfloat16", Family::real, 16},         {"float32", Family::real, 32},
    {"float64", Family::real, 64},          {"int4", Family::narrow, 8},
    {"uint4", Family::narrow, 8},           {"int2", Family::narrow, 8},
    {"uint2", Family::narrow, 8},           {"float8_e4m3fn", Family::narrow, 8},
    {"float8_e4m3fnuz", Family::narrow, 8}, {"float8_e5m2", Family::narrow, 8},
    {"float8_e5m2fnuz", Family::narrow, 8}, {"float8_e8m0fnu", Family::narrow, 8},
    {"float6_e2m3fn", Family::narrow, 8},   {"float6_e3m2fn", Family::narrow, 8},
    {"float4_e2m1fn", Family::narrow, 8},
}};

const Row& row_of(DType dtype) { return table[static_cast<std::size_t>(dtype)]; }

}  // namespace

std::string_view to_string(DType dtype) { return row_of(dtype).name; }

DType parse_dtype(std::string_view name) {
  const auto* row = std::ranges::find(table, name, &Row::name);
  if (row == table.end()) {
    fail("unknown dtype \"{}\"; the dtypes are {}", name,
         join_strings(table, std::mem_fn(&Row::name)));
  }
  return static_cast<DType>(row - table.begin());
}

int bit_width(DType dtype) { return row_of(dtype).bits; }
bool is_floating(DType dtype) { return row_of(dtype).family == Family::real; }
bool is_unsigned(DType dtype) { return row_of(dtype).family == Family::natural; }
bool is_integer(DType dtype) {
  return is_unsigned(dtype) || row_of(dtype).family == Family::integer;
}

DType result_type(DType a, DType b) {
  if (a == b) return a;
  if (b < a) std::swap(a, b);
  require_numbers(b);
  if (a == DType::float16 && b == DType::bfloat16) return DType::float32;
  if (is_unsigned(a) && row_of(b).family == Family::integer && bit_width(b) <= bit_width(a)) {
    if (a == DType::uint8) return DType::int16;
    return a == DType::uint16 ? DType::int32 : DType::int64;
  }
  return b;
}

}  // namespace plait
