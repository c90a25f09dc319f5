// ONNX's codes for element types, and its messages for the types of values.
#include "formats/onnx/types.hpp"

#include <map>

#include "core/tensor/sequence.hpp"
#include "formats/common/importing.hpp"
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

/// Fills in all of `spec` but the dtype, and returns the type of the tensors within `outer`.
const proto::Value::Type& unwrap(const proto::Value::Type& outer, TensorSpec& spec) {
  spec.is_optional = outer.has_maybe();
  const proto::Value::Type& content = spec.is_optional ? outer.maybe().content() : outer;
  spec.is_sequence = content.has_sequence();
  const proto::Value::Type& type = spec.is_sequence ? content.sequence().content() : content;
  if (!type.tensor().has_shape()) return type;
  Shape& shape = spec.shape.emplace();
  for (const proto::Value::Dim& dim : type.tensor().shape().dims()) {
    shape.push_back(dim.has_size() && dim.size() >= 0 ? dim.size() : unknown_dim);
  }
  return type;
}

}  // namespace

std::int64_t encode_dtype(DType dtype) {
  for (const auto& [code, known] : dtypes_by_code()) {
    if (known == dtype) return code;
  }
  fail("ONNX has no {}", to_string(dtype));
}

DType decode_dtype(std::int64_t code) {
  static const std::map<std::int64_t, std::string_view> lacking{
      {0, "undefined"}, {8, "string"}, {14, "complex64"}, {15, "complex128"}};
  if (dtypes_by_code().contains(code)) return dtypes_by_code().at(code);
  if (lacking.contains(code)) fail("the element type {} is not supported", lacking.at(code));
  fail("the element type with the code {} is not supported", code);
}

TensorSpec spec_of(const proto::Value::Type& type) {
  TensorSpec spec;
  const proto::Value::Type& inner = unwrap(type, spec);
  if (!inner.has_tensor()) fail("only tensors, sequences of tensors and optionals are supported");
  spec.dtype = decode_dtype(inner.tensor().dtype());
  return spec;
}

TensorSpec input_spec(const proto::Value& input) try {
  TensorSpec spec = spec_of(input.type());
  spec.name = input.name();
  return spec;
} catch (const Error& error) {
  fail("input \"{}\": {}", input.name(), error.what());
}

// The shape that the file declares fills in what cannot be inferred yet. It is often stale, so it
// never overrides an inferred size.
TensorSpec output_spec(const proto::Graph& graph, const std::string& name, const Tensor& value) {
  TensorSpec spec;
  for (const auto* values : {&graph.intermediates(), &graph.outputs()}) {
    const auto found = std::ranges::find(*values, name, &proto::Value::name);
    if (found != values->end()) unwrap(found->type(), spec = {});
  }
  if (const Type& type = value.node().type; type.ranked) {
    spec.shape = merged(type.shape, spec.shape.value_or(type.shape)).value_or(type.shape);
  }
  spec.name = name;
  spec.dtype = value.dtype();
  spec.is_sequence = is_sequence(value);
  return spec;
}

}  // namespace plait::onnx
