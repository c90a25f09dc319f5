// The fused ops that ONNX Runtime's optimisers leave in a file, other than attention. Each is taken
// apart again, and the compiler fuses what suits the device.
#include "formats/onnx/rules/families.hpp"
#include "plait/quantization.hpp"

namespace plait::onnx {
namespace {

/// BERT's epsilon.
constexpr double default_epsilon = 1e-12;

/// The sum of the input, the skip connection and the bias in input `i`. It may overflow float16.
Tensor skip_sum(const Node& n, std::size_t i) {
  return plus_input(n, widened(n.input(0)), i) + n.input(1);
}

/// The other outputs are the mean, the reciprocal of the standard deviation, and the sum itself.
Tensors skip_layer_norm(const Node& n) {
  const double eps = n.attr("epsilon", default_epsilon);
  const DType dtype = n.input(0).dtype();
  const Tensor x = skip_sum(n, 4);
  const Tensor centre = mean(astype(x, DType::float32), -1, keepdims);
  return {astype(layer_norm(x, n.input(2), n.optional_input(3), {.eps = eps}), dtype), centre,
          inverse_root_mean_square(x - centre, -1, eps), astype(x, dtype)};
}

Tensors skip_rms_norm(const Node& n) {
  const double eps = n.attr("epsilon", default_epsilon);
  const DType dtype = n.input(0).dtype();
  const Tensor x = skip_sum(n, 3);
  const Tensor factor = inverse_root_mean_square(x, -1, eps);
  return {astype(rms_norm(x, n.input(2), {.eps = eps}), dtype), zeros_like(factor), factor,
          astype(x, dtype)};
}

Tensors rms_normalized(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", -1);
  const double eps = n.attr("epsilon", 1e-5);
  const Tensor y = call(n, "RMSNormalization", {x, n.input(1)}, n.attributes);
  if (!n.wants(1)) return {y};
  return {y, inverse_root_mean_square(x, axes_from(axis, x), eps)};
}

/// The other outputs are the number of tokens in each sample, and the sum of the embeddings.
Tensors embed_layer_norm(const Node& n) {
  enum Input : std::uint8_t {
    words,
    segments,
    word_table,
    position_table,
    segment_table,
    weight,
    bias,
    mask,
    positions
  };
  const Tensor sizes = shape_of(n.input(words));
  const Tensor position_ids =
      n.has_input(positions) ? n.input(positions) : arange(narrow(sizes, 0, 1, 2));
  const auto rows = [&](Input table, const Tensor& ids) {
    return widened(embedding(ids, n.input(table)));
  };
  Tensor x = rows(word_table, n.input(words)) + rows(position_table, position_ids);
  if (n.has_input(segments) != n.has_input(segment_table))
    fail("segment_ids and segment_embedding must be given together");
  if (n.has_input(segments)) x = x + rows(segment_table, n.input(segments));
  const Tensor counts =
      n.has_input(mask) ? sum(n.input(mask) == 1, 1) : zeros(narrow(sizes, 0, 0, 1));
  const Tensor y =
      layer_norm(x, n.input(weight), n.input(bias), {.eps = n.attr("epsilon", default_epsilon)});
  const DType dtype = n.input(word_table).dtype();
  return {astype(y, dtype), astype(counts, DType::int32), astype(x, dtype)};
}

/// The tables, the weight and the bias are quantised. Their scales follow the mask, and then come
/// their zero points.
Tensors quantized_embed_layer_norm(const Node& n) {
  Node plain = n;
  plain.inputs.resize(8);
  for (std::size_t i = 2; i < 7; ++i) {
    if (n.has_input(i)) plain.inputs[i] = dequantize(n.input(i), n.input(i + 6), n.input(i + 11));
  }
  return embed_layer_norm(plain);
}

template <GeluApproximation approximation>
Tensor biased_gelu(const Node& n) {
  return gelu(plus_input(n, n.input(0), 1), approximation);
}

Tensor fused_matmul(const Node& n) {
  const auto operand = [&](std::size_t i, std::string_view of_batch, std::string_view of_matrix) {
    Tensor x = n.input(i);
    // The first axis moves behind the batch axes.
    for (int axis = 0; n.attr(of_batch, false) && axis < x.ndim() - 2; ++axis)
      x = transpose(x, axis, axis + 1);
    return n.attr(of_matrix, false) && x.ndim() > 1 ? matrix_transpose(x) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
         n.attr("alpha", 1.0);
}

Tensor activated_gemm(const Node& n) {
  const Tensor y = call(n, "Gemm", n.inputs, n.attributes);
  Attributes attributes;
  for (const std::string_view name : {"alpha", "beta", "gamma"}) {
    const std::string stated = fmt::format("activation_{}", name);
    if (n.has(stated)) attributes.emplace_back(name, n.real(stated));
  }
  return n.has("activation") ? call(n, n.text("activation"), {y}, attributes) : y;
}

Tensor activated_convolution(const Node& n) {
  Tensor y = plus_input(
      n, call(n, "Conv", {n.input(0), n.input(1), n.optional_input(2)}, n.attributes), 3);
  if (!n.has("activation")) return y;
  const auto names =
      n.text("activation") == "Clip" ? std::array{"min", "max"} : std::array{"alpha", "beta"};
  const Reals values = n.attr("activation_params", Reals{});
  Attributes attributes;
  for (std::size_t i = 0; i < std::min(names.size(), values.size()); ++i)
    attributes.emplace_back(names[i], values[i]);
  return call(n, n.text("activation"), {y}, attributes);
}

}  // namespace

Rules microsoft_rules() {
  return {
      {"com.microsoft.SkipLayerNormalization",
       {.attributes = "epsilon", .outputs = 4},
       skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       {.attributes = "epsilon", .outputs = 4},
       skip_rms_norm},
      // ONNX Runtime writes this one into the standard domain.
      {"SimplifiedLayerNormalization",
       {.attributes = "axis epsilon stash_type", .outputs = 2},
       rms_normalized},
      {"com.microsoft.EmbedLayerNormalization",
       {.attributes = "epsilon mask_index_type", .outputs = 3},
       embed_layer_norm},
      {"com.microsoft.QEmbedLayerNormalization",
       {.attributes = "epsilon", .outputs = 2},
       quantized_embed_layer_norm},

      {"com.microsoft.Gelu", [](const Node& n) { return gelu(n.input(0)); }},
      {"com.microsoft.BiasGelu", in_float32<biased_gelu<GeluApproximation::none>>},
      {"com.microsoft.FastGelu", in_float32<biased_gelu<GeluApproximation::tanh>>},
      {"com.microsoft.QuickGelu", "alpha",
       [](const Node& n) {
         return call(n, "Swish", {n.input(0)}, {{"alpha", n.attr("alpha", 1.702)}});
       }},

      {"com.microsoft.FusedMatMul",
       {"alpha transA transB transBatchA transBatchB", Needs::ranks},
       [](const Node& n) {
         // Use float32, since the factor is often there to bring the result back into range.
         return n.attr("alpha", 1.0) == 1 ? fused_matmul(n) : in_float32<fused_matmul>(n);
       }},
      {"com.microsoft.FusedGemm",
       {"alpha beta transA transB activation_alpha activation_beta activation_gamma "
        "activation=Relu|LeakyRelu|ThresholdedRelu|Elu|Selu|Sigmoid|HardSigmoid|Tanh|Softplus|"
        "Softsign",
        Needs::ranks},
       activated_gemm},
      {"com.microsoft.FusedConv",
       "kernel_shape strides pads dilations auto_pad group activation_params "
       "activation=Relu|LeakyRelu|Clip|Sigmoid|HardSigmoid|HardSwish|Tanh",
       activated_convolution},
  };
}

}  // namespace plait::onnx
