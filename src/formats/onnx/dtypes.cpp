// ONNX's codes for element types.
#include <map>

#include "formats/onnx/rule.hpp"

namespace plait::onnx {
namespace {

const std::map<std::int64_t, DType>& dtypes_by_code() {
  using enum DType;
  static const std::map<std::int64_t, DType> dtypes{{1, float32},
                                                    {2, uint8},
                                                    {3, int8},
                                                    {4, uint16},
                                                    {5, int16},
                                                    {6, int32},
                                                    {7, int64},
                                                    {9, bool_},
                                                    {10, float16},
                                                    {11, float64},
                                                    {12, uint32},
                                                    {13, uint64},
                                                    {16, bfloat16},
                                                    {17, float8_e4m3fn},
                                                    {18, float8_e4m3fnuz},
                                                    {19, float8_e5m2},
                                                    {20, float8_e5m2fnuz},
                                                    {21, uint4},
                                                    {22, int4},
                                                    {23, float4_e2m1fn},
                                                    {24, float8_e8m0fnu},
                                                    {25, uint2},
                                                    {26, int2},
                                                    {27, float6_e2m3fn},
                                                    {28, float6_e3m2fn}};
  return dtypes;
}

}  // namespace

std::int64_t encode_dtype(DType dtype) {
  for (const auto& [code, known] : dtypes_by_code()) {
    if (known == dtype) return code;
  }
  fail("ONNX has no {}", to_string(dtype));
}

DType decode_dtype(std::int64_t code) {
  const std::map<std::int64_t, DType>& dtypes = dtypes_by_code();
  static const std::map<std::int64_t, std::string_view> lacking{
      {0, "undefined"}, {8, "string"}, {14, "complex64"}, {15, "complex128"}};
  if (dtypes.contains(code)) return dtypes.at(code);
  if (lacking.contains(code)) fail("the element type {} is not supported", lacking.at(code));
  fail("the element type with the code {} is not supported", code);
}

}  // namespace plait::onnx
