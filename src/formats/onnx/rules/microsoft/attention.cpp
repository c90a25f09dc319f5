// The attention ops of ONNX Runtime's own domain, as its CPU kernels compute them.
#include "formats/onnx/rules/attention.hpp"

#include <cmath>

#include "ops/network/kv_cache.hpp"
#include "ops/network/rotary.hpp"

namespace plait::onnx {
namespace {

void refuse_input(const Node& n, std::size_t input, std::string_view name) {
  if (n.has_input(input)) fail("the input {} is not supported", name);
}

/// In this domain a scale of zero means the default.
GroupedAttentionOptions options_of(const Node& n) {
  const double scale = n.attr("scale", 0.0);
  return {{.scale = scale == 0 ? std::nullopt : std::optional(scale)}};
}

/// Which keys are not padding. A vector holds where each sample's keys end, and then perhaps where
/// they start. Any other mask has a flag for each key.
Tensor unpadded(const Tensor& mask, const Tensor& query, std::int64_t keys, std::int64_t past) {
  const std::int64_t batch = query.shape(0);
  if ((mask.ndim() == 2 || mask.ndim() == 3) && mask.shape(-1) != keys)
    fail("the mask {} does not fit {} keys", to_string(mask.shape()), keys);
  if (mask.ndim() == 2) return expand_dims(mask, {1, 2}) > 0;
  if (mask.ndim() == 3) return expand_dims(mask, 1) > 0;
  if (mask.ndim() == 4)
    return slice(mask, {past, 0}, {past + query.shape(2), keys}, {.axes = {2, 3}}) > 0;

  const auto bounds = [&](int i) {
    return along(0, 4, checked(narrow(mask, 0, i * batch, (i + 1) * batch), 0, keys));
  };
  // The longest form continues with offsets into packed samples, which are redundant.
  if (mask.shape() == Shape{batch} || mask.shape() == Shape{(3 * batch) + 2})
    return arange(keys) < bounds(0);
  if (mask.shape() != Shape{2 * batch})
    fail("the mask {} does not fit a batch of {}", to_string(mask.shape()), batch);
  return logical_and(arange(keys) < bounds(0), arange(keys) >= bounds(1));
}

/// Padding gets a low but finite score. The first `past` of the `keys` come from a cache.
GroupedAttentionOptions masked_options(const Node& n, const Tensor& query, std::int64_t keys,
                                       std::int64_t past, const Tensor& mask, const Tensor& bias) {
  constexpr double default_filter_value = -10000;
  GroupedAttentionOptions options = options_of(n);
  options.attn_mask = bias;
  if (mask.defined()) {
    const double low = n.attr("mask_filter_value", default_filter_value);
    // Half precision is faster, but will do only if the score fits and no bias is added to it.
    Tensor score = scalar_tensor(low, query.dtype());
    if (bias.defined() || std::isinf(score.item<double>()))
      score = scalar_tensor(low, DType::float32);
    const Tensor padding = where(unpadded(mask, query, keys, past), 0, score);
    options.attn_mask = bias.defined() ? bias + padding : padding;
  }
  options.is_causal = n.attr("unidirectional", false) && query.shape(2) > 1;
  options.query_offset = past;
  // The schema does not say where such queries lie among the keys.
  if (options.is_causal && keys - past > query.shape(2))
    fail("{} unidirectional queries cannot have {} new keys", query.shape(2), keys - past);
  return options;
}

/// `projected` has the query, key and value side by side. A cache has keys and values stacked.
Tensors packed_self_attention(const Node& n, const Tensor& projected, const Tensor& mask,
                              const Tensor& cache, const Tensor& bias) {
  const Integers sizes = n.attr("qkv_hidden_sizes", Integers(3, projected.shape(-1) / 3));
  if (sizes.size() != 3) fail("qkv_hidden_sizes must be three sizes, not {}", to_string(sizes));
  Tensors parts = split(projected, sizes, -1);
  for (int i = 0; i < 3; ++i) {
    const Tensor past = i > 0 && cache.defined() ? pick(cache, 0, i - 1) : Tensor();
    parts[i] = with_past(past, split_heads(parts[i], n.integer("num_heads")));
  }
  // Some exporters write one flag for each sample to mean that there is no mask.
  const bool is_dummy = mask.defined() && mask.ndim() == 2 && mask.shape(1) == 1;
  const std::int64_t keys = parts[1].shape(2);
  const auto options =
      masked_options(n, parts[0], keys, keys - parts[0].shape(2), is_dummy ? Tensor() : mask, bias);
  return {join_heads(attend(parts[0], parts[1], parts[2], options)),
          n.wants(1) ? stack({parts[1], parts[2]}) : Tensor()};
}

Tensors projected_attention(const Node& n) {
  enum Input : std::uint8_t { x, weights, bias, mask, cache, attention_bias };
  const Tensor projected = plus_input(n, matmul(n.input(x), n.input(weights)), bias);
  return packed_self_attention(n, projected, n.optional_input(mask), n.optional_input(cache),
                               n.optional_input(attention_bias));
}

Tensors quantized_attention(const Node& n) {
  enum Input : std::uint8_t { x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, cache };
  const Tensor projected =
      call(n, "com.microsoft.MatMulIntegerToFloat",
           {n.input(x), n.input(w), n.input(x_scale), n.input(w_scale), n.optional_input(x_zero),
            n.optional_input(w_zero), n.input(bias)});
  return packed_self_attention(n, projected, n.optional_input(mask), n.optional_input(cache), {});
}

/// The query, key and value in heads, with their biases added. An input of five axes, [batch,
/// length, heads, 2 or 3, size], also packs the inputs that would follow it.
Tensors biased_heads(const Node& n) {
  Tensors parts;
  for (std::size_t i = 0; parts.size() < 3; ++i) {
    const Tensor& x = n.input(i);
    if (x.ndim() != 5) {
      parts.push_back(split_heads(x, n.integer("num_heads")));
    } else if (x.shape(3) + std::ssize(parts) == 3) {
      for (int j = 0; j < x.shape(3); ++j) parts.push_back(transpose(pick(x, 3, j), 1, 2));
    } else {
      fail("input {} cannot be packed as {}", i, to_string(x.shape()));
    }
  }
  if (!n.has_input(3)) return parts;

  Integers sizes;
  for (const Tensor& x : parts) sizes.push_back(x.shape(1) * x.shape(3));
  const Tensors biases = split(n.input(3), sizes);
  // Keys and values that are already in heads come from a cache, and include their bias.
  const std::size_t biased = n.has_input(1) && n.input(1).ndim() == 4 ? 1 : 3;
  for (std::size_t i = 0; i < biased; ++i)
    parts[i] = parts[i] + reshape(biases[i], {parts[i].shape(1), 1, parts[i].shape(3)});
  return parts;
}

Tensors multi_head_attention(const Node& n) {
  enum Input : std::uint8_t { mask = 4, bias, past_key, past_value, past_length, beams };
  refuse_input(n, past_length, "past_sequence_length");
  refuse_input(n, beams, "cache_indirection");
  const Tensors parts = biased_heads(n);
  const Tensor key = with_past(n.optional_input(past_key), parts[1]);
  const Tensor value = with_past(n.optional_input(past_value), parts[2]);
  const auto options = masked_options(n, parts[0], key.shape(2), key.shape(2) - parts[1].shape(2),
                                      n.optional_input(mask), n.optional_input(bias));
  const auto scores = [&] { return attention_scores(parts[0], key, options, ScoreStage::masked); };
  return {join_heads(attend(parts[0], key, value, options)), key, value,
          n.wants(3) ? astype(scores(), parts[0].dtype()) : Tensor()};
}

Tensors group_query_attention(const Node& n) {
  enum Input : std::uint8_t {
    past_key = 3,
    past_value,
    seqlens_k,
    total_length,
    cosines,
    sines,
    positions,
    bias,
    sinks,
    key_scale,
    value_scale,
    query_norm,
    key_norm,
    query_lengths
  };
  refuse_input(n, key_scale, "k_scale");
  refuse_input(n, value_scale, "v_scale");
  refuse_input(n, query_lengths, "query_seqlens");
  const std::int64_t heads = n.attr("num_heads", 0);
  const std::int64_t shared = n.attr("kv_num_heads", 0);
  Tensors parts =
      n.has_input(1)
          ? Tensors{split_heads(n.input(0), heads), split_heads(n.input(1), shared),
                    split_heads(n.input(2), shared)}
          : split(split_heads(n.input(0), heads + (2 * shared)), {heads, shared, shared}, 1);

  // Each sample has a past of its own length. A first prompt has none, and may end in padding.
  const std::int64_t length = parts[0].shape(2);
  const auto total = n.input(total_length).item<std::int64_t>();
  const std::int64_t capacity = n.has_input(past_key) ? n.input(past_key).shape(2) : 0;
  if (total < length || total > capacity + length)
    fail("{} tokens after a cache of {} cannot be {} in all", length, capacity, total);
  if (parts[1].shape(2) != length)
    fail("{} queries need as many new keys, not {}", length, parts[1].shape(2));
  if (n.input(seqlens_k).size() != parts[0].shape(0)) {
    fail("seqlens_k {} does not fit a batch of {}", to_string(n.input(seqlens_k).shape()),
         parts[0].shape(0));
  }
  const bool is_first = total == length;
  const Tensor key_lengths =
      along(0, 4, checked(n.input(seqlens_k), is_first ? 0 : length - 1, total - 1)) + 1;
  const Tensor past_lengths =
      is_first ? zeros({1, 1, 1, 1}, {.dtype = key_lengths.dtype()}) : key_lengths - length;
  // For a first prompt only the first position id is read, and all samples count up from it.
  Tensor position_ids =
      n.has_input(positions) ? n.input(positions) : flatten(past_lengths, 1) + arange(length);
  if (is_first) position_ids = narrow(flatten(position_ids), 0, 0, 1) + arange(length);

  for (const int i : {0, 1}) {
    if (n.has_input(query_norm + i)) {
      const double eps =
          n.attr(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", n.attr("qk_norm_epsilon", 1e-6));
      parts[i] = rms_norm(parts[i], n.input(query_norm + i), {.eps = eps});
    }
    if (!n.attr("do_rotary", false)) continue;
    parts[i] = rotary_embedding(
        parts[i], n.input(cosines), n.input(sines),
        {2 * n.input(cosines).shape(-1), n.attr("rotary_interleaved", false), position_ids});
  }
  for (const int i : {0, 1}) {
    if (!n.has_input(past_key + i) && is_first) continue;
    parts[1 + i] = update_cache(n.input(past_key + i), parts[1 + i], past_lengths,
                                {.capacity = std::max(total, capacity), .zero_tail = true});
  }

  GroupedAttentionOptions options = options_of(n);
  const Tensor zero = zeros({1}, {.dtype = parts[0].dtype()});
  // A bias, even of zero, keeps the mask and the scores in float32 under mixed precision.
  options.attn_mask = n.has_input(bias) ? narrow(n.input(bias), -1, 0, total) : zero;
  options.is_causal = n.attr("causal", true);
  options.key_lengths = key_lengths;
  options.query_offset = is_first ? 0 : -1;
  if (n.attr("local_window_size", -1) == 0) fail("a local_window_size of 0 holds no key");
  // This window includes the query's own position.
  options.left_window = std::int64_t{n.attr("local_window_size", -1)} - 1;
  options.softcap = n.attr("softcap", 0.0);
  if (n.attr("smooth_softmax", 0) == 1) options.sinks = zero;
  if (n.has_input(sinks)) options.sinks = along(0, 3, n.input(sinks));
  const Tensor y =
      attend(parts[0], narrow(parts[1], 2, 0, total), narrow(parts[2], 2, 0, total), options);
  return {join_heads(y), parts[1], parts[2]};
}

/// A single position is that of the first token.
Tensor microsoft_rotary(const Node& n) {
  const Tensor x = at_least(3, n.input(0));
  const std::int64_t given = n.attr("rotary_embedding_dim", 0);
  const std::int64_t rotary_size = given > 0 ? given : 2 * n.input(2).shape(-1);
  const std::int64_t count = n.attr("num_heads", 0);
  if (given > 0 && count <= 0 && x.ndim() == 3) fail("rotary_embedding_dim needs num_heads");
  const Tensor heads =
      split_heads(x, count > 0 ? count : x.shape(-1) / std::max<std::int64_t>(rotary_size, 1));
  const std::int64_t length = heads.shape(2);
  const Tensor position_ids = n.input(1).size() == 1 ? n.input(1) + arange(length) : n.input(1);
  const Tensor y = rotary_embedding(heads, n.input(2), n.input(3),
                                    {rotary_size, n.attr("interleaved", false), position_ids});
  return x.ndim() == 4 ? y : join_heads(y);
}

}  // namespace

Rules microsoft_attention_rules() {
  constexpr std::string_view self_attention =
      "num_heads qkv_hidden_sizes unidirectional scale mask_filter_value do_rotary=0 "
      "rotary_embedding_dim past_present_share_buffer=0";
  return {
      {"com.microsoft.Attention", {self_attention, Needs::shapes, 2}, projected_attention},
      {"com.microsoft.QAttention",
       {self_attention, Needs::shapes, 2, slots(3, 4, 6, 7), like_input<2>},
       quantized_attention},
      {"com.microsoft.MultiHeadAttention",
       {"num_heads unidirectional scale mask_filter_value", Needs::shapes, 4},
       multi_head_attention},
      {"com.microsoft.GroupQueryAttention",
       {"num_heads kv_num_heads scale softcap causal local_window_size do_rotary "
        "rotary_interleaved smooth_softmax qk_norm_epsilon q_norm_epsilon k_norm_epsilon "
        "qk_output=0 sliding_window_cache=0 k_quant_type=NONE v_quant_type=NONE "
        "kv_cache_bit_width=0",
        Needs::values, 3, slots(6)},
       group_query_attention},
      {"com.microsoft.RotaryEmbedding",
       {"interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1", Needs::shapes, 1,
        slots(2, 3)},
       microsoft_rotary},
  };
}

}  // namespace plait::onnx
