// Attention and rotary position embeddings. Both take [batch, heads, length, size], or
// [batch, length, heads · size] with the number of heads as an attribute.
#include "formats/onnx/rules/attention.hpp"

#include "ops/network/layers.hpp"
#include "ops/network/rotary.hpp"

namespace plait::onnx {
namespace {

Tensor heads_of(const Node& n, std::size_t input, std::string_view count) {
  const Tensor& x = n.input(input);
  return x.ndim() == 4 ? x : split_heads(x, n.integer(count));
}

/// y, with its heads joined if those of input 0 are.
Tensor like_first_input(const Node& n, const Tensor& y) {
  return n.input(0).ndim() == 4 ? y : join_heads(y);
}

/// A mask that is too short hides the keys that it does not reach.
Tensor full_mask(const Tensor& mask, DType dtype, std::int64_t keys) {
  const bool is_bool = mask.dtype() == DType::bool_;
  Tensor typed = is_integer(mask.dtype()) ? astype(mask, dtype) : mask;
  if (mask.ndim() == 0 || mask.shape(-1) >= keys) return typed;
  const Scalar hidden = is_bool ? Scalar(false) : Scalar(-std::numeric_limits<double>::infinity());
  return pad(typed, {0, keys - mask.shape(-1)}, {.value = hidden});
}

Tensors standard_attention(const Node& n) {
  enum Input : std::uint8_t { mask = 3, past_key, past_value, key_lengths };
  if (n.has_input(past_key) != n.has_input(past_value))
    fail("past_key and past_value must be given together");
  const Tensor query = heads_of(n, 0, "q_num_heads");
  const Tensor key = with_past(n.optional_input(past_key), heads_of(n, 1, "kv_num_heads"));
  const Tensor value = with_past(n.optional_input(past_value), heads_of(n, 2, "kv_num_heads"));
  const DType dtype = query.dtype();
  GroupedAttentionOptions options{{.is_causal = n.attr("is_causal", false)}};
  options.left_window = n.attr("left_window_size", -1);
  options.right_window = n.attr("right_window_size", -1);
  options.softcap = n.attr("softcap", 0.0);
  if (n.has("scale")) options.scale = n.real("scale");
  if (n.has_input(mask)) options.attn_mask = full_mask(n.input(mask), dtype, key.shape(2));
  if (const DType wanted = n.attr("softmax_precision", dtype);
      wanted != dtype && wanted != result_type(dtype, DType::float32)) {
    options.softmax_dtype = wanted;
  }
  if (n.has_input(past_key)) options.query_offset = n.input(past_key).shape(2);
  if (n.has_input(key_lengths)) {
    options.key_lengths = along(0, 4, checked(n.input(key_lengths), 0, key.shape(2)));
    options.query_offset = -1;
  }
  const auto stage = static_cast<ScoreStage>(n.attr("qk_matmul_output_mode", 0));
  return {like_first_input(n, attend(query, key, value, options)), key, value,
          n.wants(3) ? astype(attention_scores(query, key, options, stage), dtype) : Tensor()};
}

Type attention_output_type(const Node& n, std::size_t output) {
  return {n.input(output == 2 ? 2 : 0).dtype()};
}

Tensor standard_rotary(const Node& n) {
  const Tensor x = heads_of(n, 0, "num_heads");
  const std::int64_t size = n.attr("rotary_embedding_dim", 0);
  const RotaryOptions options{size == 0 ? x.shape(3) : size, n.attr("interleaved", false),
                              n.optional_input(3)};
  return like_first_input(n, rotary_embedding(x, n.input(1), n.input(2), options));
}

}  // namespace

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  if (x.ndim() == 4) return x;
  if (x.ndim() != 3 || heads <= 0 || x.shape(2) % heads != 0)
    fail("the shape {} is not [batch, length, {} heads]", to_string(x.shape()), heads);
  return transpose(unflatten(x, 2, {heads, x.shape(2) / heads}), 1, 2);
}

Tensor join_heads(const Tensor& x) { return flatten(transpose(x, 1, 2), 2); }

Tensor with_past(const Tensor& past, const Tensor& present) {
  return past.defined() ? concat({past, present}, 2) : present;
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const GroupedAttentionOptions& options) {
  const bool widens = options.attn_mask.defined() && options.attn_mask.dtype() == DType::float32;
  return astype(grouped_attention(widens ? widened(query) : query, key, value, options),
                query.dtype());
}

Rules attention_rules() {
  return {
      {"Attention",
       {.attributes = "is_causal scale q_num_heads kv_num_heads softcap softmax_precision "
                      "qk_matmul_output_mode=0|1|2|3 left_window_size right_window_size",
        .needs = Needs::shapes,
        .outputs = 4,
        .type = attention_output_type},
       standard_attention},
      {"RotaryEmbedding",
       {"interleaved num_heads rotary_embedding_dim", Needs::shapes},
       standard_rotary},
  };
}

}  // namespace plait::onnx
