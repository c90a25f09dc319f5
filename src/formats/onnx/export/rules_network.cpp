// Matmuls, convolutions, pooling, norms and attention.
#include <cmath>
#include <limits>
#include <sstream>

#include "formats/onnx/export/rules.hpp"
#include "ops/convolution/window.hpp"
#include "ops/network/grouped_attention.hpp"
#include "plait/functional.hpp"

namespace plait::onnx {
namespace {

bool has_rank(const Tensor& x, int rank) { return is_ranked(x) && x.ndim() == rank; }

/// Whether the sizes of x from `axis` on are known.
bool is_known_from(const Tensor& x, int axis) {
  return is_ranked(x) && std::count(x.shape().begin() + normalize_axis(axis, x.ndim()),
                                    x.shape().end(), unknown_dim) == 0;
}

OnnxValue product(const Site& n) {
  const Tensor& b = n.input(1);
  if (!is_floating(n.dtype()) && bit_width(n.dtype()) < 32) {
    const auto wide = [&](std::size_t i) { return astype(n.input(i), DType::int32); };
    return n.write(astype(matmul(wide(0), wide(1)), n.dtype()));
  }
  if (is_floating(n.dtype()) && has_rank(n.input(0), 2) && has_rank(b, 2) && is_op(b, permute_op)) {
    return n.add("Gemm", {n[0], n.write(b.node().inputs[0])}, {{"transB", true}});
  }
  return n.add("MatMul", {n[0], n[1]});
}

OnnxValue einstein_sum(const Site& n) {
  auto equation = n.attr<std::string>("equation");
  std::erase(equation, ' ');
  // In ONNX, every ellipsis must stand for the same number of axes. This has the position and
  // length of each.
  std::map<std::size_t, std::pair<int, int>> ellipses;
  int longest = 0;
  std::istringstream terms(equation.substr(0, equation.find("->")));
  std::string term;
  for (std::size_t i = 0; i < n.inputs().size() && std::getline(terms, term, ','); ++i) {
    const std::size_t dots = term.find("...");
    if (dots == std::string::npos || !n.is_ranked(i)) continue;
    ellipses[i] = {dots, n.input(i).ndim() + 3 - std::ssize(term)};
    longest = std::max(longest, ellipses[i].second);
  }
  OnnxValues operands = n.operands();
  for (const auto& [i, ellipsis] : ellipses) {
    const auto [first, length] = ellipsis;
    if (length < longest)
      operands[i] = n.write(expand_dims(n.input(i), axes_between(first, first + longest - length)));
  }
  return n.add("Einsum", operands, {{"equation", equation}});
}

Fields window_fields(const Window& window) {
  Integers strides;
  Integers dilations;
  Integers pads(2 * window.size());
  for (std::size_t i = 0; i < window.size(); ++i) {
    strides.push_back(window[i].stride);
    dilations.push_back(window[i].dilation);
    pads[i] = window[i].before;
    pads[window.size() + i] = window[i].after;
  }
  Fields fields{{"strides", strides}};
  if (element_count(dilations) > 1) fields.emplace_back("dilations", dilations);
  if (std::ranges::max(pads) > 0) fields.emplace_back("pads", pads);
  return fields;
}

/// The window of a node as its attributes state it, before any size is known.
Window stated_window(const Site& n, const Shape& sizes) {
  const std::size_t count = sizes.size();
  const Shape strides = n.ints("stride").empty() ? sizes : window_setting(n, "stride", count, 1);
  const Shape dilations = window_setting(n, "dilation", count, 1);
  const bool pads_itself = n.attr<AutoPad>("auto_pad") != AutoPad::none;
  const Shape pads = pads_itself ? Shape(2 * count) : window_setting(n, "padding", 2 * count, 0);
  Window window;
  for (std::size_t i = 0; i < count; ++i) {
    window.push_back(
        {unknown_dim, unknown_dim, sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return window;
}

/// Automatic padding is made explicit where the sizes allow, since runtimes lack some forms of it.
Fields window_fields(const Site& n, const Window& window) {
  Fields fields = window_fields(window);
  if (const auto auto_pad = n.attr<AutoPad>("auto_pad");
      auto_pad != AutoPad::none && window.front().input == unknown_dim) {
    fields.emplace_back("auto_pad", auto_pad == AutoPad::same_upper ? "SAME_UPPER" : "SAME_LOWER");
  }
  return fields;
}

/// If the input's rank is unknown, no shape rule has validated the weight.
bool has_kernel(const Site& n) { return n.is_ranked(1) && n.input(1).ndim() > 2; }

Shape kernel_of(const Site& n) { return {n.shape(1).begin() + 2, n.shape(1).end()}; }

OnnxValue biased(const Site& n) {
  if (const OnnxValue fused = with_bias(n, n.input(1))) return fused;
  const Tensor spatial = slice(shape_of(n.input(0)), 2, past_last_axis);
  return n.write(n.input(0) +
                 reshape(n.input(1), concat({shape_of(n.input(1)), ones_like(spatial)})));
}

OnnxValue convolved(const Site& n) {
  if (!n.has("groups")) return biased(n);
  if (!has_kernel(n) || !is_floating(n.dtype())) return {};
  const bool known = is_known_from(n.input(0), 2) && is_known_from(n.input(1), 2);
  Fields fields = window_fields(n, known ? window_of(n) : stated_window(n, kernel_of(n)));
  fields.emplace_back("group", n.attr<int>("groups"));
  return n.add("Conv", {n[0], n[1]}, fields);
}

OnnxValue transposed_convolution(const Site& n, Fields fields, const Integers& extra) {
  if (!is_floating(n.dtype())) return {};
  fields.emplace_back("group", n.attr<int>("groups"));
  fields.emplace_back("output_padding", extra);
  return n.add("ConvTranspose", {n[0], n[1]}, std::move(fields));
}

OnnxValue conv_transposed(const Site& n) {
  if (!has_kernel(n)) return {};
  const Window window = stated_window(n, kernel_of(n));
  const Integers extra = window_setting(n, "output_padding", window.size(), 0);
  if (!std::ranges::equal(extra, window, std::less(), {}, &WindowAxis::stride)) return {};
  return transposed_convolution(n, window_fields(n, window), extra);
}

/// What conv_transpose() expands to.
OnnxValue input_gradient(const Site& n) {
  Window window = window_of_adjoint(n);
  Integers extra;
  for (WindowAxis& axis : window) {
    const std::int64_t surplus =
        ((axis.output - 1) * axis.stride) + axis.span() - axis.before - axis.input;
    axis.after = std::max<std::int64_t>(surplus, 0);
    if (extra.emplace_back(axis.after - surplus) >= axis.stride) return {};
  }
  return transposed_convolution(n, window_fields(window), extra);
}

OnnxValue pooled(const Site& n) {
  const bool averages = n.output().node().op == &avg_pool_op;
  const bool picks_codes = !averages && is_integer(n.dtype()) && bit_width(n.dtype()) == 8;
  if (n.inputs().size() > 1 || !(is_floating(n.dtype()) || picks_codes)) return {};
  const std::size_t count = n.is_ranked(0) ? n.shape(0).size() - 2 : n.ints("kernel_size").size();
  // A single kernel size may apply to any number of axes.
  if (!n.is_ranked(0) && count <= 1) return {};
  const Shape kernel = window_setting(n, "kernel_size", count, 1);
  const Window window = is_known_from(n.input(0), 2) ? window_of(n) : stated_window(n, kernel);
  const bool ceil_mode = n.attr<bool>("ceil_mode") && n.attr<AutoPad>("auto_pad") == AutoPad::none;
  for (const WindowAxis& axis : window) {
    if (std::max(axis.before, axis.after) >= axis.size) return {};
    if (averages && axis.dilation > 1) n.require_opset(19);
    // Earlier opsets keep a last window that starts beyond the input.
    if (ceil_mode && axis.after + axis.stride > axis.span()) n.require_opset(22);
  }
  Fields fields = window_fields(n, window);
  fields.emplace_back("kernel_shape", kernel);
  if (ceil_mode) fields.emplace_back("ceil_mode", true);
  if (averages) fields.emplace_back("count_include_pad", n.attr<bool>("count_include_pad"));
  return n.add(averages ? "AveragePool" : "MaxPool", {n[0]}, fields);
}

OnnxValue pooled_adaptively(const Site& n) {
  if (n.is_pending("output_size")) return {};
  if (element_count(n.ints("output_size")) == 1) return n.add("GlobalAveragePool", {n[0]});
  return is_known_from(n.input(0), 2) ? n.by_expansion() : OnnxValue();
}

OnnxValue layer_normalized(const Site& n) {
  const int axis = checked_axis(n.attr<int>("axis"));
  const int count = axis < 0 ? -axis : static_cast<int>(n.input(0).node().type.shape.size()) - axis;
  // Runtimes need the weight and the bias in exactly the shape of the normalised axes.
  const auto in_full = [&](const Tensor& given) {
    if (has_rank(given, count) && std::ranges::count(given.shape(), 1) == 0) return n.write(given);
    const OnnxValue sizes = n.write(slice(shape_of(n.input(0)), axis, past_last_axis));
    return n.add("Reshape", {n.add("Expand", {n.write(given), sizes}), sizes});
  };
  const Tensor weight = n.inputs().size() > 1 ? n.input(1) : scalar_tensor(1, n.dtype());
  return n.add("LayerNormalization",
               {n[0], in_full(weight), n.inputs().size() > 2 ? in_full(n.input(2)) : OnnxValue()},
               {{"axis", axis}, {"epsilon", n.attr<double>("eps")}});
}

OnnxValue rms_normalized(const Site& n) {
  if (n.is_ranked(0)) return n.by_definition();
  const int axis = checked_axis(n.attr<int>("axis"));
  if (axis >= 0) return {};
  const Tensor x = widened(n.input(0));
  const Tensor y =
      x * rsqrt(mean(square(x), axes_between(axis, 0), keepdims) + n.attr<double>("eps"));
  return n.write(astype(n.inputs().size() > 1 ? y * widened(n.input(1)) : y, n.dtype()));
}

OnnxValue batch_normalized(const Site& n) {
  // Without an epsilon, the node is the last step of a norm that uses the batch's own statistics.
  if (!n.has("eps")) return n.by_definition();
  Fields fields{{"epsilon", n.attr<double>("eps")}};
  if (!n.has("momentum")) {
    fields.emplace_back(marks::pinned, true);
  } else if (n.attr<bool>("by_sample")) {
    n.lose_in_training("instance norm with running statistics");
  } else {
    fields.emplace_back("momentum", 1 - n.attr<double>("momentum"));
    if (n.attr<int>("correction") == 0) fields.emplace_back(marks::biased_variance, true);
  }
  return n.add("BatchNormalization", {n[0], n[3], n[4], n[1], n[2]}, fields);
}

Tensor attention_weights_of(const Site& n) {
  const auto input = [&](std::size_t i) { return widened(n.input(i)); };
  const auto scale = n.attr<double>("scale");
  const bool masked = n.inputs().size() > 3;
  Tensor scores = matmul(input(0), matrix_transpose(input(1)));
  scores = std::isnan(scale) ? scores * rsqrt(astype(extent(n.input(0), -1), scores.dtype()))
                             : scores * scale;
  if (n.inputs().size() > 4) scores = where(n.input(4), 0, scores);
  if (masked) scores = scores + input(3);
  if (n.attr<bool>("causal")) {
    const auto positions = [&](std::size_t i) { return arange(extent(n.input(i), -2)); };
    scores = where(positions(1) <= expand_dims(positions(0), 1), scores,
                   -std::numeric_limits<double>::infinity());
  }
  Tensor weights = softmax(scores);
  if (n.attr<bool>("zero_nan_rows")) return where(isnan(weights), 0, weights);
  if (!masked || !n.attr<bool>("zero_masked_rows")) return weights;
  // This changes only fully masked rows. raise_attention() recognises the pattern.
  return where(scores == -std::numeric_limits<double>::infinity(), 0, weights);
}

/// For a definition that needs every size of its first two inputs except that of the batch.
OnnxValue for_any_batch(const Site& n) {
  return is_known_from(n.input(0), 1) && is_known_from(n.input(1), 1) ? n.by_definition()
                                                                      : OnnxValue();
}

OnnxValue attended(const Site& n) {
  Tensor weights = attention_weights_of(n);
  if (n.has("dropout_p") && n.attr<double>("dropout_p") > 0)
    weights = dropout_layer(weights, n.attr<double>("dropout_p"), false);
  return n.write(astype(matmul(weights, widened(n.input(2))), n.dtype()));
}

}  // namespace

OnnxValue with_bias(const Site& n, const Tensor& bias) {
  if (!n.translator.has_one_use(n.input(0)) || !has_rank(bias, 1)) return {};
  const OnnxValue product = n[0];
  const auto gives_product = [&](const OnnxNode& node) { return node.outputs.front() == product; };
  const auto found = std::find_if(n.builder.nodes.rbegin(), n.builder.nodes.rend(), gives_product);
  if (found == n.builder.nodes.rend() || found->inputs.size() != 2 ||
      !is_among(found->op, {"Conv", "ConvTranspose", "Gemm"}) ||
      n.input(0).node().op->view != nullptr) {
    return {};
  }
  if (n.output().node().op == &add_op) {
    // The bias must lie along the channel axis.
    if (!n.is_ranked(0) || !n.is_ranked(1) || n.shape(0).size() < 2) return {};
    Shape per_channel(n.shape(0).size() - 1, 1);
    per_channel[0] = n.shape(0)[1];
    if (n.shape(1) != per_channel || bias.size() == unknown_dim) return {};
  }
  OnnxNode node = *found;
  node.inputs.push_back(n.write(bias));
  const OriginScope origin(node.origin);
  return n.add(node.op, node.inputs, node.fields);
}

bool is_dropout_mask(const plait::Node& node) {
  if (node.op != &less_equal_op || node.has_data() || !is_op(node.inputs[1], random_op))
    return false;
  const Tensor& p = node.inputs[0];
  return p.node().has_data() && p.ndim() == 0 && p.dtype() == DType::float32 &&
         p.item<float>() >= 0 && p.item<float>() < 1;
}

OnnxValue dropout_mask(const Site& n) {
  const Tensor shape = Site(n.input(1), n.translator).vector("shape");
  const OnnxValue ones =
      n.add("Expand", {n.write(scalar_tensor(1, DType::float32)), n.write(shape)});
  return n.builder.add("Dropout", {ones, n[0], n.write(scalar_tensor(true, DType::bool_))}, {},
                       2)[1];
}

ExportRules network_export_rules() {
  return {
      {"matmul", product},
      {"einsum", einstein_sum},
      {"convolution", convolved},
      {"conv_transpose", conv_transposed},
      {convolution_input_gradient_op.name, input_gradient},
      {"max_pool", pooled},
      {"avg_pool", pooled},
      {"adaptive_avg_pool", pooled_adaptively},
      {"softmax", [](const Site& n) { return n.add_on_axis("Softmax", {n[0]}); }},
      {"log_softmax", [](const Site& n) { return n.add_on_axis("LogSoftmax", {n[0]}); }},
      {"layer_norm", layer_normalized},
      {"rms_norm", rms_normalized},
      {"batch_norm", batch_normalized},
      {"attention", attended},
      {"grouped_attention",
       [](const Site& n) {
         const GroupedAttentionOptions options = grouped_options_of(n);
         const bool is_masking = !options.key_lengths.defined() && !options.sinks.defined() &&
                                 options.softcap <= 0 && !options.softmax_dtype;
         return is_masking ? n.by_definition() : for_any_batch(n);
       }},
      {"rotary_embedding",
       [](const Site& n) {
         return is_known_from(n.input(0), -1) && is_known_from(n.input(1), -1) ? n.by_definition()
                                                                               : OnnxValue();
       }},
      {"update_cache", for_any_batch},
      {"attention_weights",
       [](const Site& n) { return n.write(astype(attention_weights_of(n), n.dtype())); }},
      {"dropout",
       [](const Site& n) {
         return n.add("Dropout",
                      {n[0], n.write(scalar_tensor(n.attr<double>("p"), DType::float32))});
       }},
  };
}

}  // namespace plait::onnx
