// Quantisation, and casts that involve the storage-only dtypes (float8, int4 and the like).
#include "formats/onnx/export/rules.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::onnx {
namespace {

/// The opset that added blocked quantisation, 16-bit codes and the choice of the result's dtype.
constexpr std::int64_t opset_of_blocks = 21;
/// Before this opset, the scale had to have the dtype of the unquantised values.
constexpr std::int64_t opset_of_free_scales = 23;

/// Whether ONNX has the op for these dtypes. It can dequantise int32 codes, but not produce them.
bool is_standard(const Site& n, const Tensor& codes, const Tensor& numbers) {
  const Tensor zero_point = n.optional_input(2);
  if (zero_point.defined() && zero_point.dtype() != codes.dtype()) return false;
  if (numbers.dtype() == DType::float64 || n.input(1).dtype() == DType::float64) return false;
  if (bit_width(codes.dtype()) <= 16) return codes.dtype() != DType::float8_e8m0fnu;
  return codes.dtype() == DType::int32 && same_node(codes, n.input(0));
}

OnnxValue linear_map(const Site& n, std::string_view op, const Tensor& codes,
                     const Tensor& numbers) {
  if (!is_standard(n, codes, numbers)) return {};
  Fields fields{{"axis", n.attr<int>("axis")}};
  const bool quantizes = same_node(codes, n.output());
  const bool has_free_scale = numbers.dtype() != n.input(1).dtype();
  if (n.attr<int>("block_size") > 0) fields.emplace_back("block_size", n.attr<int>("block_size"));
  if (quantizes ? n.inputs().size() < 3 && codes.dtype() != DType::uint8 : has_free_scale) {
    fields.emplace_back("output_dtype", encode_dtype(n.dtype()));
  }
  if (quantizes && !n.attr<bool>("saturate")) fields.emplace_back("saturate", false);
  if (fields.size() > 1 || bit_width(codes.dtype()) == 16 || numbers.dtype() != DType::float32) {
    n.require_opset(opset_of_blocks);
  }
  if (has_free_scale) n.require_opset(opset_of_free_scales);
  return n.add(op, n.operands(), fields);
}

OnnxValue narrowing_cast(const Site& n) {
  constexpr std::array<const char*, 3> modes{"nearest", "up", "down"};
  Fields fields{{"to", encode_dtype(n.dtype())}};
  if (to_string(n.dtype()).starts_with("float8"))
    fields.emplace_back("saturate", n.attr<bool>("saturate"));
  if (n.dtype() == DType::float8_e8m0fnu)
    fields.emplace_back("round_mode", modes.at(n.attr<int>("rounding")));
  return n.add("Cast", {n[0]}, fields);
}

OnnxValue reinterpreted(const Site& n) {
  constexpr std::int64_t opset_of_bitcast = 26;
  n.require_opset(opset_of_bitcast);
  return n.add("BitCast", {n[0]}, {{"to", encode_dtype(n.dtype())}});
}

/// ONNX Runtime's own op is the only one that has zero points in floats, or may round its input.
OnnxValue packed_product(const Site& n) {
  constexpr int level_of_int8 = 4;
  const Tensors in = inputs_with_omitted(n);
  const auto size = [&](std::string_view name) { return n.attr<std::int64_t>(name); };
  const Shape blocks{size("rows"), -1, size("block_size") * size("bits") / 8};
  OnnxValues operands{n.write(astype(in[0], in[2].dtype())), n.write(reshape(in[1], blocks))};
  for (const Tensor& x : std::span(in).subspan(2))
    operands.push_back(x.defined() ? n.write(x) : OnnxValue());
  while (!operands.back()) operands.pop_back();
  const OnnxValue product =
      n.add("com.microsoft.MatMulNBits", std::move(operands),
            {{"N", size("rows")},
             {"K", size("depth")},
             {"bits", size("bits")},
             {"block_size", size("block_size")},
             {"accuracy_level", n.attr<bool>("may_round") ? level_of_int8 : 0}});
  return n.dtype() == in[2].dtype() ? product : n.builder.cast(product, n.dtype());
}

}  // namespace

ExportRules quantization_export_rules() {
  return {
      {"quantize",
       [](const Site& n) { return linear_map(n, "QuantizeLinear", n.output(), n.input(0)); }},
      {"dequantize",
       [](const Site& n) { return linear_map(n, "DequantizeLinear", n.input(0), n.output()); }},
      {"block_matmul", packed_product},
      {"narrow", narrowing_cast},
      {"unpack", [](const Site& n) { return n.builder.cast(n[0], n.dtype()); }},
      {"bitcast", reinterpreted},
  };
}

}  // namespace plait::onnx
