// Codes that are packed into bytes, words or blocks.
#include "formats/onnx/rules/families.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::onnx {
namespace {

/// The attributes that pack_codes_op and unpack_codes_op share.
Attributes grouping_of(const Node& n) {
  const bool has_bits = n.has("bits");
  if (has_bits == (n.has("radix") || n.has("group_size")))
    fail("it needs either bits, or radix and group_size");
  if (has_bits && (n.integer("bits") < 1 || n.integer("bits") > 8))
    fail("bits must be from 1 to 8, not {}", n.integer("bits"));
  return {{"axis", n.attr("axis", -1)},
          {"radix", has_bits ? 1 << n.integer("bits") : n.integer("radix")},
          {"group_size", has_bits ? 1 : n.integer("group_size")}};
}

Type type_of_words(const Node& n, std::size_t /*output*/) {
  return {n.attr("output_type", DType::uint8)};
}

Tensor packed(const Node& n) {
  return apply_to_codes(pack_codes_op, {n.input(0)}, type_of_words(n, 0).dtype, grouping_of(n));
}

Tensor unpacked_codes(const Node& n) {
  Attributes attributes = grouping_of(n);
  attributes.emplace_back("count", n.input(1).item<std::int64_t>());
  return apply_to_codes(unpack_codes_op, {n.input(0)}, DType::uint8, attributes);
}

Tensor matmul_n_bits(const Node& n) {
  const Tensor y =
      apply_to_codes(block_matmul_op,
                     {n.input(0), n.input(1), n.input(2), n.optional_input(3), n.optional_input(4)},
                     result_type(n.input(0).dtype(), n.input(2).dtype()),
                     {{"rows", n.integer("N")},
                      {"depth", n.integer("K")},
                      {"block_size", n.integer("block_size")},
                      {"bits", n.attr("bits", 4)}});
  return n.has_input(5) ? y + n.input(5) : y;
}

Tensor gathered_blocks(const Node& n) {
  return apply_to_codes(block_gather_op, {n.input(0), n.input(1), n.input(2), n.optional_input(3)},
                        n.input(2).dtype(),
                        {{"axis", n.attr("gather_axis", 0)},
                         {"block_axis", n.attr("quantize_axis", 1)},
                         {"block_size", n.attr<std::int64_t>("block_size", 128)},
                         {"bits", n.attr("bits", 4)}});
}

Type type_of_decoded(const Node& n, std::size_t /*output*/) {
  return {n.attr("output_dtype", DType::float32)};
}

Tensor dequantize_packed(const Node& n) {
  return apply_to_codes(dequantize_gguf_op, {n.input(0)}, type_of_decoded(n, 0).dtype,
                        {{"format", n.text("format")}, {"shape", n.integers("shape")}});
}

}  // namespace

Rules packing_rules() {
  return {
      {"Pack",
       {.attributes = "axis bits radix group_size output_type",
        .needs = Needs::shapes,
        .type = type_of_words},
       packed},
      {"Unpack",
       {.attributes = "axis bits radix group_size",
        .needs = Needs::values,
        .type = gives<DType::uint8>},
       unpacked_codes},
      {"DequantizePacked",
       {.attributes = "format shape output_dtype", .needs = Needs::shapes, .type = type_of_decoded},
       dequantize_packed},
      // `accuracy_level` allows a runtime to round the input, which plait never does. The rule is
      // deferred so that a saved file has this node, and not the dozens that decode it.
      {"com.microsoft.MatMulNBits",
       {.attributes = "K N bits=2|4|8 block_size accuracy_level weight_prepacked=0",
        .needs = Needs::shapes,
        .settings = slots(2, 3, 4)},
       matmul_n_bits},
      {"com.microsoft.GatherBlockQuantized",
       {"bits=2|4|8 block_size gather_axis quantize_axis", Needs::shapes, 1, slots(2, 3),
        like_input<2>},
       gathered_blocks},
  };
}

}  // namespace plait::onnx
