// Linear quantisation, and ONNX Runtime's QLinear ops that dequantise, compute and quantise again.
#include "plait/quantization.hpp"

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Tensor quantized(const Node& n) {
  const DType dtype = n.attr("output_dtype", n.has_input(2) ? n.input(2).dtype() : DType::uint8);
  if (n.has_input(2) && n.input(2).dtype() != dtype) {
    fail("the output_dtype is {}, but the zero point is {}", to_string(dtype),
         to_string(n.input(2).dtype()));
  }
  const auto operand = [&](std::size_t i) {
    return astype(n.input(i), n.attr("precision", n.input(i).dtype()));
  };
  return quantize(operand(0), operand(1), n.optional_input(2),
                  {.dtype = dtype,
                   .axis = n.attr("axis", 1),
                   .block_size = n.attr<std::int64_t>("block_size", 0),
                   .saturate = n.attr("saturate", true)});
}

Tensor dequantized(const Node& n) {
  return dequantize(n.input(0), n.input(1), n.optional_input(2),
                    {.dtype = n.attr("output_dtype", unpacked_dtype(n.input(1).dtype())),
                     .axis = n.attr("axis", 1),
                     .block_size = n.attr<std::int64_t>("block_size", 0)});
}

/// The codes span the input's range, which is first widened to hold zero.
Tensors quantized_by_range(const Node& n) {
  constexpr int steps = std::numeric_limits<std::uint8_t>::max();
  const Tensor x = n.input(0).detach();
  const Tensor lowest = minimum(min(x), 0);
  const Tensor range = maximum(max(x), 0) - lowest;
  const Tensor scale = where(range == 0, 1, range / steps);
  const Tensor zero_point = quantize(-lowest, scale);
  return {quantize(x, scale, zero_point), scale, zero_point};
}

/// Dequantises input `i`, whose scale and zero point are the next two inputs.
Tensor decoded(const Node& n, std::size_t i) {
  return dequantize(n.input(i), n.input(i + 1), n.optional_input(i + 2));
}

/// Quantises y to the dtype of input `like`. Inputs `i` and `i` + 1 are the scale and zero point.
Tensor encoded(const Node& n, const Tensor& y, std::size_t i, std::size_t like = 0) {
  return quantize(y, n.input(i), n.optional_input(i + 1), {.dtype = n.input(like).dtype()});
}

template <Tensor (*op)(const TensorLike&, const TensorLike&)>
Tensor binary_on_codes(const Node& n) {
  return encoded(n, op(decoded(n, 0), decoded(n, 3)), 6);
}

Tensor softmax_on_codes(const Node& n) {
  const Node original("Softmax", n.integer("opset"), {});
  return encoded(n, call(original, "Softmax", {decoded(n, 0)}, {{"axis", n.attr("axis", -1)}}), 3);
}

Tensor joined_codes(const Node& n) {
  Tensors parts;
  for (std::size_t i = 2; i < n.inputs.size(); i += 3) parts.push_back(decoded(n, i));
  return encoded(n, concat(parts, n.attr("axis", 0)), 0, 2);
}

Tensor pooled_codes(const Node& n, std::string_view pool) {
  const Tensor x = at_least(3, decoded(n, 0));
  const bool channels_last = n.attr("channels_last", false);
  const auto moved = [&](const Tensor& y, int from, int to) {
    Integers order = axes_between(0, y.ndim());
    std::erase(order, from);
    order.insert(order.begin() + to, from);
    return channels_last ? permute_dims(y, order) : y;
  };
  const Tensor y = call(n, pool, {moved(x, x.ndim() - 1, 1)}, n.attributes);
  return encoded(n, moved(y, 1, x.ndim() - 1), 3);
}

}  // namespace

Rules quantization_rules() {
  constexpr Traits binary{.settings = ~slots(0, 3)};
  return {
      {"QuantizeLinear", with_settings("axis block_size output_dtype precision saturate"),
       quantized},
      {"DequantizeLinear", with_settings("axis block_size output_dtype"), dequantized},
      // It is deferred as MatMulInteger is, so that a saved file has both or neither.
      {"DynamicQuantizeLinear",
       {.needs = Needs::shapes,
        .outputs = 3,
        .type = gives<DType::uint8, DType::float32, DType::uint8>},
       quantized_by_range},

      {"com.microsoft.QuantizeLinear", with_settings("axis"), quantized},
      {"com.microsoft.DequantizeLinear", with_settings("axis"), dequantized},
      {"com.microsoft.QLinearAdd", binary, binary_on_codes<add>},
      {"com.microsoft.QLinearMul", binary, binary_on_codes<multiply>},
      {"com.microsoft.QLinearSigmoid", with_settings(),
       [](const Node& n) { return encoded(n, sigmoid(decoded(n, 0)), 3); }},
      {"com.microsoft.QLinearLeakyRelu", with_settings("alpha"),
       [](const Node& n) {
         return encoded(n, leaky_relu(decoded(n, 0), n.attr("alpha", 0.01F)), 3);
       }},
      {"com.microsoft.QLinearSoftmax", with_settings("axis opset"), softmax_on_codes},
      {"com.microsoft.QLinearWhere",
       {.settings = ~slots(0, 1, 4)},
       [](const Node& n) {
         return encoded(n, where(n.input(0), decoded(n, 1), decoded(n, 4)), 7, 1);
       }},
      {"com.microsoft.QLinearConcat", "axis", joined_codes},
      {"com.microsoft.QLinearAveragePool",
       with_settings("kernel_shape strides pads auto_pad ceil_mode count_include_pad "
                     "channels_last",
                     Needs::ranks),
       [](const Node& n) { return pooled_codes(n, "AveragePool"); }},
      {"com.microsoft.QLinearGlobalAveragePool", with_settings("channels_last", Needs::ranks),
       [](const Node& n) { return pooled_codes(n, "GlobalAveragePool"); }},
  };
}

}  // namespace plait::onnx
