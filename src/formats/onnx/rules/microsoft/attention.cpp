// The attention ops of ONNX Runtime's own domain, as its CPU kernels compute them.
#include "formats/onnx/rules/attention.hpp"

#include <cmath>

#include "ops/network/layers.hpp"

namespace plait::onnx {
namespace {

void refuse_input(const Node& n, std::size_t input, std::string_view name) {
  if (n.has_input(input)) fail("the input {} is not supported", name);
}

/// Entry `i` of `axis`, without that axis.
Tensor entry(const Tensor& x, int axis, std::int64_t i) {
  return squeeze(narrow(x, axis, i, i + 1), axis);
}

/// Here a scale of zero asks for the default.
AttentionOptions options_of(const Node& n) {
  const double scale = n.attr("scale", 0.0);
  return scale == 0 ? AttentionOptions() : AttentionOptions{.scale = scale};
}

/// Which keys are no padding. A vector has the end of each sample's keys, and then perhaps their
/// starts. Any other mask has a flag for each key.
Tensor unpadded(const Tensor& mask, const Attention& attention, std::int64_t past) {
  const std::int64_t batch = attention.query.shape(0);
  const std::int64_t keys = attention.key.shape(2);
  if ((mask.ndim() == 2 || mask.ndim() == 3) && mask.shape(-1) != keys)
    fail("the mask {} does not fit {} keys", to_string(mask.shape()), keys);
  if (mask.ndim() == 2) return expand_dims(mask, {1, 2}) > 0;
  if (mask.ndim() == 3) return expand_dims(mask, 1) > 0;
  if (mask.ndim() == 4)
    return slice(mask, {past, 0}, {past + attention.query.shape(2), keys}, {.axes = {2, 3}}) > 0;

  const auto bounds = [&](int i) {
    return along(0, 4, checked(narrow(mask, 0, i * batch, (i + 1) * batch), 0, keys));
  };
  // The longest form goes on with offsets into packed samples, which say nothing new.
  if (mask.shape() == Shape{batch} || mask.shape() == Shape{(3 * batch) + 2})
    return arange(keys) < bounds(0);
  if (mask.shape() != Shape{2 * batch})
    fail("the mask {} does not fit a batch of {}", to_string(mask.shape()), batch);
  return logical_and(arange(keys) < bounds(0), arange(keys) >= bounds(1));
}

/// Padding gets a low score, but a finite one. `past` of the keys come from a cache.
void mask_scores(const Node& n, Attention& attention, const Tensor& mask, const Tensor& bias,
                 std::int64_t past) {
  constexpr double default_filter_value = -10000;
  attention.add_bias(bias);
  if (mask.defined()) {
    const double low = n.attr("mask_filter_value", default_filter_value);
    // The faster attention in half precision serves if that holds the score, and no sum with it.
    Tensor score = scalar_tensor(low, attention.query.dtype());
    if (bias.defined() || std::isinf(score.item<double>()))
      score = scalar_tensor(low, DType::float32);
    attention.add_bias(where(unpadded(mask, attention, past), 0, score));
  }
  const std::int64_t length = attention.query.shape(2);
  if (!n.attr("unidirectional", false) || length <= 1) return;
  // The schema does not say where such queries stand among the keys.
  if (const std::int64_t fresh = attention.key.shape(2) - past; fresh > length)
    fail("{} unidirectional queries cannot have {} new keys", length, fresh);
  attention.restrict_to_window(past, -1, 0);
}

/// `projected` has the query, key and value side by side. A cache has keys and values stacked.
Tensors self_attended(const Node& n, const Tensor& projected, const Tensor& mask,
                      const Tensor& cache, const Tensor& bias) {
  const Integers sizes = n.attr("qkv_hidden_sizes", Integers(3, projected.shape(-1) / 3));
  if (sizes.size() != 3) fail("qkv_hidden_sizes must be three sizes, not {}", to_string(sizes));
  const Tensors parts = split(projected, sizes, -1);
  const auto heads = [&](int i) {
    const Tensor past = i > 0 && cache.defined() ? entry(cache, 0, i - 1) : Tensor();
    return after(past, split_heads(parts[i], n.integer("num_heads")));
  };
  Attention attention{heads(0), heads(1), heads(2), options_of(n)};
  // Some exporters write one flag for each sample in the place of no mask.
  const bool is_dummy = mask.defined() && mask.ndim() == 2 && mask.shape(1) == 1;
  mask_scores(n, attention, is_dummy ? Tensor() : mask, bias,
              attention.key.shape(2) - attention.query.shape(2));
  return {join_heads(attention.result()),
          n.wants(1) ? stack({attention.key, attention.value}) : Tensor()};
}

Tensors projected_and_attended(const Node& n) {
  enum Input : std::uint8_t { x, weights, bias, mask, cache, attention_bias };
  const Tensor product = matmul(n.input(x), n.input(weights));
  return self_attended(n, n.has_input(bias) ? product + n.input(bias) : product,
                       n.optional_input(mask), n.optional_input(cache),
                       n.optional_input(attention_bias));
}

Tensors quantized_and_attended(const Node& n) {
  enum Input : std::uint8_t { x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, cache };
  const Tensor projected =
      call(n, "com.microsoft.MatMulIntegerToFloat",
           {n.input(x), n.input(w), n.input(x_scale), n.input(w_scale), n.optional_input(x_zero),
            n.optional_input(w_zero), n.input(bias)});
  return self_attended(n, projected, n.optional_input(mask), n.optional_input(cache), {});
}

/// The query, key and value, with their biases. An input of five axes, [batch, length, heads,
/// 2 or 3, size], holds those after it too.
Tensors multiple_heads(const Node& n) {
  Tensors parts;
  for (std::size_t i = 0; parts.size() < 3; ++i) {
    const Tensor& x = n.input(i);
    if (x.ndim() != 5) {
      parts.push_back(split_heads(x, n.integer("num_heads")));
    } else if (x.shape(3) + std::ssize(parts) == 3) {
      for (int j = 0; j < x.shape(3); ++j) parts.push_back(transpose(entry(x, 3, j), 1, 2));
    } else {
      fail("input {} cannot be packed as {}", i, to_string(x.shape()));
    }
  }
  if (!n.has_input(3)) return parts;

  Integers sizes;
  for (const Tensor& x : parts) sizes.push_back(x.shape(1) * x.shape(3));
  const Tensors biases = split(n.input(3), sizes);
  // Keys and values that come in heads are from a cache, and have had their bias.
  const std::size_t fresh = n.has_input(1) && n.input(1).ndim() == 4 ? 1 : 3;
  for (std::size_t i = 0; i < fresh; ++i)
    parts[i] = parts[i] + reshape(biases[i], {parts[i].shape(1), 1, parts[i].shape(3)});
  return parts;
}

Tensors attended(const Node& n) {
  enum Input : std::uint8_t { mask = 4, bias, past_key, past_value, past_length, beams };
  refuse_input(n, past_length, "past_sequence_length");
  refuse_input(n, beams, "cache_indirection");
  const Tensors parts = multiple_heads(n);
  Attention attention{parts[0], after(n.optional_input(past_key), parts[1]),
                      after(n.optional_input(past_value), parts[2]), options_of(n)};
  mask_scores(n, attention, n.optional_input(mask), n.optional_input(bias),
              attention.key.shape(2) - parts[1].shape(2));
  return {
      join_heads(attention.result()), attention.key, attention.value,
      n.wants(3) ? astype(attention.scores(Attention::Stage::masked), parts[0].dtype()) : Tensor()};
}

/// A cache of `capacity` places: the first `kept` of each sample's past, then `fresh`, then zeros.
Tensor refilled(const Tensor& past, const Tensor& fresh, const Tensor& kept,
                std::int64_t capacity) {
  const std::int64_t length = fresh.shape(2);
  const Tensor places = along(2, 4, arange(capacity)) - kept;
  const Tensor moved = take_along_axis(fresh, clip(places, 0, length - 1), 2);
  const Tensor old = past.defined() ? pad(past, {0, 0, 0, capacity - past.shape(2)}) : moved;
  return where(places < 0, old, where(places < length, moved, 0));
}

/// A sink takes a share of the weights and gives nothing, as would one more key and value of zeros.
Attention with_sinks(Attention attention, const Tensor& sinks) {
  const std::int64_t keys = attention.key.shape(2);
  attention.key = pad(attention.key, {0, 0, 0, 1});
  attention.value = pad(attention.value, {0, 0, 0, 1});
  Tensor& mask = attention.options.attn_mask;
  mask = where(arange(keys + 1) < keys, pad(mask, {0, 1}), along(1, 4, sinks));
  return attention;
}

Tensors attended_in_groups(const Node& n) {
  enum Input : std::uint8_t {
    past_key = 3,
    past_value,
    last_places,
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
  const std::int64_t room = n.has_input(past_key) ? n.input(past_key).shape(2) : 0;
  if (total < length || total > room + length)
    fail("{} tokens after a cache of {} cannot be {} in all", length, room, total);
  if (parts[1].shape(2) != length)
    fail("{} queries need as many new keys, not {}", length, parts[1].shape(2));
  if (n.input(last_places).size() != parts[0].shape(0)) {
    fail("seqlens_k {} does not fit a batch of {}", to_string(n.input(last_places).shape()),
         parts[0].shape(0));
  }
  const bool is_first = total == length;
  const Tensor counts =
      along(0, 4, checked(n.input(last_places), is_first ? 0 : length - 1, total - 1)) + 1;
  const Tensor kept = is_first ? zeros({1, 1, 1, 1}, {.dtype = counts.dtype()}) : counts - length;
  // Of a first prompt's positions only the very first is read, and all samples count from it.
  Tensor places = n.has_input(positions) ? n.input(positions) : flatten(kept, 1) + arange(length);
  if (is_first) places = narrow(flatten(places), 0, 0, 1) + arange(length);

  for (const int i : {0, 1}) {
    if (n.has_input(query_norm + i)) {
      const double eps =
          n.attr(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", n.attr("qk_norm_epsilon", 1e-6));
      parts[i] = rms_norm(parts[i], n.input(query_norm + i), {.eps = eps});
    }
    if (!n.attr("do_rotary", false)) continue;
    parts[i] = rotated(parts[i], angles_at(places, n.input(cosines), length),
                       angles_at(places, n.input(sines), length), 2 * n.input(cosines).shape(-1),
                       n.attr("rotary_interleaved", false));
  }

  const Tensor keys = refilled(n.optional_input(past_key), parts[1], kept, std::max(total, room));
  const Tensor values = refilled(n.optional_input(past_value), parts[2], kept, keys.shape(2));
  Attention attention{parts[0], narrow(keys, 2, 0, total), narrow(values, 2, 0, total),
                      options_of(n), n.attr("softcap", 0.0)};
  const Tensor zero = zeros({1}, {.dtype = parts[0].dtype()});
  attention.add_bias(n.has_input(bias) ? narrow(n.input(bias), -1, 0, total) : zero);
  attention.restrict_to(arange(total) < counts);
  if (n.attr("local_window_size", -1) == 0) fail("a local_window_size of 0 holds no key");
  // This window counts the query's own place.
  attention.restrict_to_window(kept, std::int64_t{n.attr("local_window_size", -1)} - 1,
                               n.attr("causal", true) ? 0 : -1);
  if (n.has_input(sinks) || n.attr("smooth_softmax", 0) == 1)
    attention = with_sinks(attention, n.has_input(sinks) ? n.input(sinks) : zero);
  return {join_heads(attention.result()), keys, values};
}

/// A single position is that of the first token.
Tensor embedded_positions(const Node& n) {
  const Tensor x = at_least(3, n.input(0));
  const std::int64_t given = n.attr("rotary_embedding_dim", 0);
  const std::int64_t turned = given > 0 ? given : 2 * n.input(2).shape(-1);
  const std::int64_t count = n.attr("num_heads", 0);
  if (given > 0 && count <= 0 && x.ndim() == 3) fail("rotary_embedding_dim needs num_heads");
  const Tensor heads =
      split_heads(x, count > 0 ? count : x.shape(-1) / std::max<std::int64_t>(turned, 1));
  const std::int64_t length = heads.shape(2);
  const Tensor places = n.input(1).size() == 1 ? n.input(1) + arange(length) : n.input(1);
  const Tensor y =
      rotated(heads, angles_at(places, n.input(2), length), angles_at(places, n.input(3), length),
              turned, n.attr("interleaved", false));
  return x.ndim() == 4 ? y : join_heads(y);
}

}  // namespace

Rules microsoft_attention_rules() {
  constexpr std::string_view self_attention =
      "num_heads qkv_hidden_sizes unidirectional scale mask_filter_value do_rotary=0 "
      "rotary_embedding_dim past_present_share_buffer=0";
  return {
      {"com.microsoft.Attention", {self_attention, Needs::shapes, 2}, projected_and_attended},
      {"com.microsoft.QAttention",
       {self_attention, Needs::shapes, 2, slots(3, 4, 6, 7), like_input<2>},
       quantized_and_attended},
      {"com.microsoft.MultiHeadAttention",
       {"num_heads unidirectional scale mask_filter_value", Needs::shapes, 4},
       attended},
      {"com.microsoft.GroupQueryAttention",
       {"num_heads kv_num_heads scale softcap causal local_window_size do_rotary "
        "rotary_interleaved smooth_softmax qk_norm_epsilon q_norm_epsilon k_norm_epsilon "
        "qk_output=0 sliding_window_cache=0 k_quant_type=NONE v_quant_type=NONE "
        "kv_cache_bit_width=0",
        Needs::values, 3, slots(6)},
       attended_in_groups},
      {"com.microsoft.RotaryEmbedding",
       {"interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1", Needs::shapes, 1,
        slots(2, 3)},
       embedded_positions},
  };
}

}  // namespace plait::onnx
