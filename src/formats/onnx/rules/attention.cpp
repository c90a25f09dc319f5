// Attention and rotary position embeddings. Both take [batch, heads, length, size], or
// [batch, length, heads · size] with the number of heads as an attribute.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

Tensor split_heads(const Node& n, std::size_t input, std::string_view count) {
  Tensor x = at_least(3, n.input(input));
  if (x.ndim() > 3) return x;
  const std::int64_t heads = n.integer(count);
  if (heads <= 0) fail("{} must be positive, not {}", count, heads);
  return transpose(reshape(x, {x.shape(0), x.shape(1), heads, x.shape(2) / heads}), 1, 2);
}

/// y in the form of input 0.
Tensor join_heads(const Node& n, const Tensor& y) {
  return n.input(0).ndim() > 3 ? y : flatten(transpose(y, 1, 2), 2);
}

/// The keys or the values, after those of the cache.
Tensor with_past(const Node& n, std::size_t input, std::size_t past) {
  const Tensor present = split_heads(n, input, "kv_num_heads");
  return n.has_input(past) ? concat({n.input(past), present}, 2) : present;
}

/// Repeats each head of x for the group of query heads that shares it.
Tensor shared_among(std::int64_t heads, const Tensor& x) {
  if (x.shape(1) == heads) return x;
  if (x.shape(1) == 0 || heads % x.shape(1) != 0) {
    fail("{} query heads cannot share {} key heads", heads, x.shape(1));
  }
  const Shape shape{x.shape(0), x.shape(1), heads / x.shape(1), x.shape(2), x.shape(3)};
  return flatten(broadcast_to(expand_dims(x, 2), shape), 1, 2);
}

/// Hides the keys for which `visible` is false, on top of what `mask` does.
Tensor restricted(const Tensor& mask, const Tensor& visible) {
  if (!mask.defined()) return visible;
  return mask.dtype() == DType::bool_ ? logical_and(mask, visible)
                                      : where(visible, mask, hidden_score);
}

Tensors attended(const Node& n) {
  enum Input : std::uint8_t {
    query_in,
    key_in,
    value_in,
    mask_in,
    past_key,
    past_value,
    key_counts
  };
  const Tensor key = with_past(n, key_in, past_key);
  const Tensor value = with_past(n, value_in, past_value);
  const Tensor query = split_heads(n, query_in, "q_num_heads");
  const std::int64_t queries = query.shape(2);
  const std::int64_t keys = key.shape(2);

  Tensor mask = n.optional_input(mask_in);
  if (mask.defined() && mask.dtype() != DType::bool_) mask = astype(mask, query.dtype());
  if (mask.defined() && mask.shape(-1) < keys) {
    const Scalar hidden = mask.dtype() == DType::bool_ ? Scalar(false) : Scalar(hidden_score);
    mask = pad(mask, {0, keys - mask.shape(-1)}, {.value = hidden});
  }
  // The position of the first query among the keys, if a cache puts it after the first key.
  std::optional<TensorLike> offset;
  if (n.has_input(past_key)) offset = n.input(past_key).shape(2);
  if (n.has_input(key_counts)) {
    const Tensor counts = along(0, 4, n.input(key_counts));
    mask = restricted(mask, arange(keys) < counts);
    offset = counts - queries;
  }
  const bool causal = n.attr("is_causal", false);
  if (causal && offset) {
    mask = restricted(mask, arange(keys) <= along(0, 2, arange(queries)) + *offset);
  }

  const std::int64_t heads = query.shape(1);
  AttentionOptions options{.attn_mask = mask, .is_causal = causal && !offset};
  if (n.has("scale")) options.scale = n.real("scale");
  const Tensor y = scaled_dot_product_attention(query, shared_among(heads, key),
                                                shared_among(heads, value), options);
  return {join_heads(n, y), key, value};
}

Tensor rotated(const Node& n) {
  const Tensor x = split_heads(n, 0, "num_heads");
  const std::int64_t size = x.shape(3);
  const std::int64_t given = n.attr("rotary_embedding_dim", 0);
  const std::int64_t turned = given == 0 ? size : given;
  const auto table = [&](std::size_t i) {
    return expand_dims(n.has_input(3) ? take(n.input(i), n.input(3)) : n.input(i), 1);
  };
  const Tensor cosine = table(1);
  const Tensor sine = table(2);

  // An element turns with its neighbour, or with its counterpart in the other half.
  const bool interleaved = n.attr("interleaved", false);
  const auto half = [&](std::int64_t i) {
    return interleaved ? slice(x, i, turned, {.axes = 3, .steps = 2})
                       : narrow(x, 3, i * turned / 2, (i + 1) * turned / 2);
  };
  const Tensor real = half(0);
  const Tensor imaginary = half(1);
  const Tensors pair{(cosine * real) - (sine * imaginary), (sine * real) + (cosine * imaginary)};
  const Tensor y = interleaved ? flatten(stack(pair, 4), 3) : concat(pair, 3);
  return join_heads(n, turned == size ? y : concat({y, narrow(x, 3, turned, size)}, 3));
}

}  // namespace

Rules attention_rules() {
  return {
      {"Attention",
       {"is_causal scale q_num_heads kv_num_heads softmax_precision qk_matmul_output_mode "
        "softcap=0 left_window_size=-1 right_window_size=-1",
        Needs::shapes, 3},
       attended},
      {"RotaryEmbedding", {"interleaved num_heads rotary_embedding_dim", Needs::shapes}, rotated},
  };
}

}  // namespace plait::onnx
