// Ops on quantised codes: matmul and convolution, whose rules shape the scales and zero points to
// broadcast, and codes that are packed into bytes, words or blocks.
#include "ops/quantization/codes.hpp"

#include "formats/gguf/blocks.hpp"
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

/// A scale or a zero point, or none. A vector is made to run along `axis`, which is negative.
Tensor spread_along(int axis, const Tensor& values) {
  if (!values.defined()) return {};
  const Tensor numbers = astype(values, DType::float32);
  if (numbers.size() == 1) return reshape(numbers, Shape{});
  return numbers.ndim() == 1 ? along(0, -axis, numbers) : numbers;
}
Tensor by_row(const Tensor& values) { return spread_along(-2, values); }
Tensor by_column(const Tensor& values) { return spread_along(-1, values); }

Tensor integer_matmul(const Node& n) {
  return apply_to_codes(quantized_matmul_op,
                        {at_least(1, n.input(0)), at_least(1, n.input(1)),
                         by_row(n.optional_input(2)), by_column(n.optional_input(3))},
                        DType::int32);
}

/// `inputs` are those of quantized_convolution_op, but their zero points may still be vectors.
Tensor convolved_codes(const Node& n, Tensors inputs, DType dtype) {
  using namespace quantized_product;
  inputs[a_zero] = spread_along(1 - at_least(3, inputs[a]).ndim(), inputs[a_zero]);
  inputs[b_zero] = spread_along(-at_least(3, inputs[b]).ndim(), inputs[b_zero]);
  // The rule of Conv translates the attributes.
  const auto as_floats = [](const Tensor& x) {
    return make_placeholder({DType::float32, x.shape()});
  };
  const Tensor on_floats =
      call(n, "Conv", {as_floats(inputs[a]), as_floats(inputs[b])}, n.attributes);
  return apply_to_codes(quantized_convolution_op, inputs, dtype, on_floats.node().attributes);
}

Tensor integer_convolution(const Node& n) {
  return convolved_codes(n, {n.input(0), n.input(1), n.optional_input(2), n.optional_input(3)},
                         DType::int32);
}

Tensor quantized_convolution(const Node& n) {
  const int rank = at_least(3, n.input(0)).ndim();
  const auto by_channel = [&](std::size_t i) { return spread_along(1 - rank, n.input(i)); };
  return convolved_codes(n,
                         {n.input(0), n.input(3), n.optional_input(2), n.optional_input(5),
                          n.has_input(8) ? along(1, rank, n.input(8)) : Tensor(),
                          by_channel(1) * by_channel(4) / by_row(n.input(6)), n.input(7)},
                         n.input(7).dtype());
}

/// QLinearMatMul and QGemm. Input `i`, if there is one, is the result's scale, and its zero point
/// follows.
Tensor quantized_gemm(const Node& n, const Tensor& bias, std::size_t i) {
  const Tensor a_scale = n.has("alpha") ? n.real("alpha") * by_row(n.input(1)) : by_row(n.input(1));
  const Tensor scale = a_scale * by_column(n.input(4));
  Tensors inputs{transposed_if(n, "transA", n.input(0)),
                 transposed_if(n, "transB", n.input(3)),
                 by_row(n.input(2)),
                 by_column(n.input(5)),
                 bias,
                 scale};
  if (!n.has_input(i)) return apply_to_codes(quantized_matmul_op, inputs, DType::float32);
  inputs.back() = scale / by_row(n.input(i));
  inputs.push_back(n.input(i + 1));
  return apply_to_codes(quantized_matmul_op, inputs, inputs.back().dtype());
}

Type type_of_gemm(const Node& n, std::size_t /*output*/) {
  return {n.has_input(7) ? n.input(8).dtype() : DType::float32};
}

/// The schema puts a vector of A's scales or zero points along A's columns. ONNX Runtime has no
/// such zero points, and puts the scales along the result's columns, because its fusion may have
/// swapped A's scale with B's. That reading is taken wherever the sizes allow it.
Tensor matmul_to_float(const Node& n) {
  enum Input : std::uint8_t { a, b, a_scale, b_scale, a_zero, b_zero };
  const auto numbers = [&](Input i) {
    return by_column(i < a_zero ? n.input(i) : n.optional_input(i));
  };
  Tensor unit = numbers(a_scale);
  Tensor column_scales;
  const bool has_one_zero = !n.has_input(a_zero) || n.input(a_zero).size() == 1;
  if (unit.ndim() == 1 && (!has_one_zero || unit.size() != n.input(b).shape(-1)))
    column_scales = std::exchange(unit, scalar_tensor(1, DType::float32));
  const Tensor y = apply_to_codes(quantized_matmul_op,
                                  {n.input(a),
                                   n.input(b),
                                   numbers(a_zero),
                                   numbers(b_zero),
                                   {},
                                   unit * numbers(b_scale),
                                   {},
                                   column_scales},
                                  DType::float32);
  return astype(plus_input(n, y, 6), n.input(2).dtype());
}

Tensor dynamically_quantized_matmul(const Node& n) {
  Node quantizer("DynamicQuantizeLinear", n.opset(), {1, 1, 1});
  quantizer.inputs = {n.input(0)};
  const Tensors a = find_rule(quantizer.op())->run(quantizer);
  return call(n, "com.microsoft.MatMulIntegerToFloat",
              {a[0], n.input(1), a[1], n.input(2), a[2], n.optional_input(3), n.optional_input(4)});
}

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
  constexpr int level_of_int8 = 4;
  const Tensor y =
      apply_to_codes(block_matmul_op,
                     {n.input(0), n.input(1), n.input(2), n.optional_input(3), n.optional_input(4)},
                     result_type(n.input(0).dtype(), n.input(2).dtype()),
                     {{"rows", n.integer("N")},
                      {"depth", n.integer("K")},
                      {"block_size", n.integer("block_size")},
                      {"bits", n.attr("bits", 4)},
                      {"may_round", n.attr("accuracy_level", 0) == level_of_int8}});
  return plus_input(n, y, 5);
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
  constexpr std::string_view prefix = "gguf:";
  const std::string& name = n.text("format");
  const gguf::BlockFormat* const format =
      name.starts_with(prefix) ? gguf::find_format(name.substr(prefix.size())) : nullptr;
  if (format == nullptr) fail("the format \"{}\" is not supported", name);
  const Shape& shape = n.integers("shape");
  const std::size_t size = gguf::stored_size(*format, shape);
  const Tensor& x = n.input(0);
  if (x.dtype() != DType::uint8 || std::cmp_not_equal(x.size(), size))
    fail("{} of {} takes {} bytes, but the input is {} {}", to_string(shape), name, size,
         to_string(x.dtype()), to_string(x.shape()));
  const std::vector<std::uint8_t> bytes = x.to_vector<std::uint8_t>();
  return astype(gguf::decode(*format, std::as_bytes(std::span(bytes)), shape),
                type_of_decoded(n, 0).dtype);
}

}  // namespace

Rules code_rules() {
  constexpr std::string_view window = "kernel_shape strides pads dilations auto_pad group";
  return {
      {"MatMulInteger",
       {.needs = Needs::shapes, .settings = slots(2, 3), .type = gives<DType::int32>},
       integer_matmul},
      {"ConvInteger",
       {window, Needs::shapes, 1, slots(2, 3), gives<DType::int32>},
       integer_convolution},
      {"QLinearMatMul",
       {.needs = Needs::shapes, .settings = ~slots(0, 3), .type = like_input<7>},
       [](const Node& n) { return quantized_gemm(n, {}, 6); }},
      {"QLinearConv",
       {window, Needs::shapes, 1, ~slots(0, 3, 8), like_input<7>},
       quantized_convolution},
      {"com.microsoft.QGemm",
       {"alpha transA transB", Needs::shapes, 1, ~slots(0, 3, 6), type_of_gemm},
       [](const Node& n) { return quantized_gemm(n, n.optional_input(6), 7); }},
      {"com.microsoft.MatMulIntegerToFloat",
       {.needs = Needs::shapes, .settings = slots(2, 3, 4, 5), .type = like_input<2>},
       matmul_to_float},
      {"com.microsoft.DynamicQuantizeMatMul",
       {.needs = Needs::shapes, .settings = slots(2, 3)},
       dynamically_quantized_matmul},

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
       {.attributes = "format shape output_dtype",
        .needs = Needs::elements,
        .type = type_of_decoded},
       dequantize_packed},
      // The rule is deferred so that a saved file has this node, and not the dozens that decode it.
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
