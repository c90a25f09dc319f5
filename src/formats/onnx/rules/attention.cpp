// Attention and rotary position embeddings. Both take [batch, heads, length, size], or
// [batch, length, heads · size] with the number of heads as an attribute.
#include "formats/onnx/rules/attention.hpp"

#include <cmath>

#include "ops/network/layers.hpp"

namespace plait::onnx {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

Tensor heads_of(const Node& n, std::size_t input, std::string_view count) {
  const Tensor& x = n.input(input);
  return x.ndim() == 4 ? x : split_heads(x, n.integer(count));
}

/// y in the form of input 0.
Tensor like_first_input(const Node& n, const Tensor& y) {
  return n.input(0).ndim() == 4 ? y : join_heads(y);
}

/// A mask that is too short hides the keys that it does not reach.
Tensor full_mask(const Tensor& mask, DType dtype, std::int64_t keys) {
  const bool is_bool = mask.dtype() == DType::bool_;
  Tensor typed = is_integer(mask.dtype()) ? astype(mask, dtype) : mask;
  if (mask.ndim() == 0 || mask.shape(-1) >= keys) return typed;
  return pad(typed, {0, keys - mask.shape(-1)},
             {.value = is_bool ? Scalar(false) : Scalar(hidden_score)});
}

Tensors attended(const Node& n) {
  enum Input : std::uint8_t { query, key, value, mask, past_key, past_value, key_counts };
  if (n.has_input(past_key) != n.has_input(past_value))
    fail("past_key and past_value must be given together");
  Attention attention;
  attention.query = heads_of(n, query, "q_num_heads");
  attention.key = after(n.optional_input(past_key), heads_of(n, key, "kv_num_heads"));
  attention.value = after(n.optional_input(past_value), heads_of(n, value, "kv_num_heads"));
  attention.softcap = n.attr("softcap", 0.0);
  const DType dtype = attention.query.dtype();
  const std::int64_t keys = attention.key.shape(2);
  if (n.has("scale")) attention.options.scale = n.real("scale");
  if (n.has_input(mask)) attention.options.attn_mask = full_mask(n.input(mask), dtype, keys);
  // The fused op has its softmax in float32 at least.
  if (const DType wanted = n.attr("softmax_precision", dtype);
      wanted != dtype && wanted != result_type(dtype, DType::float32)) {
    attention.softmax_dtype = wanted;
  }

  TensorLike offset = n.has_input(past_key) ? n.input(past_key).shape(2) : 0;
  if (n.has_input(key_counts)) {
    const Tensor counts = along(0, 4, checked(n.input(key_counts), 0, keys));
    attention.restrict_to(arange(keys) < counts);
    offset = counts - attention.query.shape(2);
  }
  attention.restrict_to_window(offset, n.attr("left_window_size", -1),
                               n.attr("is_causal", false) ? 0 : n.attr("right_window_size", -1));

  const auto stage = static_cast<Attention::Stage>(n.attr("qk_matmul_output_mode", 0));
  return {like_first_input(n, attention.result()), attention.key, attention.value,
          n.wants(3) ? astype(attention.scores(stage), dtype) : Tensor()};
}

Type type_of_attended(const Node& n, std::size_t output) {
  return {n.input(output == 2 ? 2 : 0).dtype()};
}

Tensor embedded_positions(const Node& n) {
  const Tensor x = heads_of(n, 0, "num_heads");
  const auto table = [&](std::size_t i) {
    return n.has_input(3) ? angles_at(n.input(3), n.input(i), x.shape(2)) : n.input(i);
  };
  const std::int64_t turned = n.attr("rotary_embedding_dim", 0);
  return like_first_input(n, rotated(x, table(1), table(2), turned == 0 ? x.shape(3) : turned,
                                     n.attr("interleaved", false)));
}

}  // namespace

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  if (x.ndim() == 4) return x;
  if (x.ndim() != 3 || heads <= 0 || x.shape(2) % heads != 0)
    fail("the shape {} is not [batch, length, {} heads]", to_string(x.shape()), heads);
  return transpose(unflatten(x, 2, {heads, x.shape(2) / heads}), 1, 2);
}

Tensor join_heads(const Tensor& x) { return flatten(transpose(x, 1, 2), 2); }

Tensor shared_among(std::int64_t heads, const Tensor& x) {
  if (x.shape(1) == heads) return x;
  if (x.shape(1) == 0 || heads % x.shape(1) != 0)
    fail("{} heads cannot share {} heads", heads, x.shape(1));
  const Shape shape{x.shape(0), x.shape(1), heads / x.shape(1), x.shape(2), x.shape(3)};
  return flatten(broadcast_to(expand_dims(x, 2), shape), 1, 2);
}

Tensor after(const Tensor& past, const Tensor& present) {
  return past.defined() ? concat({past, present}, 2) : present;
}

Tensor angles_at(const Tensor& positions, const Tensor& table, std::int64_t length) {
  if (at_least(1, positions).shape(-1) != length)
    fail("the position_ids {} do not fit a length of {}", to_string(positions.shape()), length);
  return embedding(positions, table);
}

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, std::int64_t turned,
               bool interleaved) {
  const std::int64_t size = x.shape(3);
  if (turned < 0 || turned > size || turned % 2 != 0 || 2 * cosines.shape(-1) < turned) {
    fail("{} angles cannot turn {} of the {} elements of a head", cosines.shape(-1), turned, size);
  }
  const Tensor cosine = expand_dims(narrow(cosines, -1, 0, turned / 2), -3);
  const Tensor sine = expand_dims(narrow(sines, -1, 0, turned / 2), -3);
  // An element turns with its neighbour, or with its counterpart in the other half.
  const auto half = [&](std::int64_t i) {
    return interleaved ? slice(x, i, turned, {.axes = 3, .steps = 2})
                       : narrow(x, 3, i * turned / 2, (i + 1) * turned / 2);
  };
  const Tensor real = half(0);
  const Tensor imaginary = half(1);
  const Tensors pair{(cosine * real) - (sine * imaginary), (sine * real) + (cosine * imaginary)};
  const Tensor y = interleaved ? flatten(stack(pair, 4), 3) : concat(pair, 3);
  return turned == size ? y : concat({y, narrow(x, 3, turned, size)}, 3);
}

void Attention::restrict_to(const Tensor& visible) {
  Tensor& mask = options.attn_mask;
  if (!mask.defined()) {
    mask = visible;
  } else {
    mask = mask.dtype() == DType::bool_ ? logical_and(mask, visible)
                                        : where(visible, mask, hidden_score);
  }
}

void Attention::restrict_to_window(const TensorLike& offset, std::int64_t before,
                                   std::int64_t after) {
  // The fused op needs no mask for the plain triangle, and skips the work above it.
  options.is_causal = after == 0 && offset.number() && offset.number()->as<std::int64_t>() == 0;
  const Tensor places = along(0, 2, arange(query.shape(2))) + offset;
  if (before >= 0) restrict_to(arange(key.shape(2)) >= places - before);
  if (after >= 0 && !options.is_causal) restrict_to(arange(key.shape(2)) <= places + after);
}

void Attention::add_bias(const Tensor& bias) {
  if (!bias.defined()) return;
  options.attn_mask = options.attn_mask.defined() ? options.attn_mask + bias : bias;
}

Tensor Attention::scores(Stage stage) const {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape(3))));
  const Tensor keys = shared_among(query.shape(1), key);
  Tensor y = matmul(widened(query), matrix_transpose(widened(keys))) * scale;
  if (stage == Stage::product) return y;
  if (softcap > 0) y = softcap * tanh(y / softcap);
  if (stage == Stage::capped) return y;
  if (options.attn_mask.defined()) {
    const Tensor mask = broadcast_to(options.attn_mask, y.shape());
    y = mask.dtype() == DType::bool_ ? where(mask, y, hidden_score) : y + mask;
  }
  if (options.is_causal)
    y = where(arange(y.shape(3)) <= along(0, 2, arange(y.shape(2))), y, hidden_score);
  if (stage == Stage::masked) return y;
  // A query that sees no key gives zeros. The inner where() keeps NaN out of the gradient too.
  const Tensor is_blind = max(y, -1, keepdims) == hidden_score;
  return where(is_blind, 0,
               softmax(astype(where(is_blind, 0, y), softmax_dtype.value_or(y.dtype()))));
}

Tensor Attention::result() const {
  const Tensor values = shared_among(query.shape(1), value);
  // The fused op has its mask in the dtype of its operands, in which a finite score may be -inf.
  const Tensor& mask = options.attn_mask;
  const Tensor queries = mask.defined() && mask.dtype() == DType::float32 ? widened(query) : query;
  const Tensor y = softcap > 0 || softmax_dtype
                       ? matmul(astype(scores(Stage::weights), query.dtype()), values)
                       : scaled_dot_product_attention(queries, shared_among(query.shape(1), key),
                                                      values, options);
  return astype(y, query.dtype());
}

Rules attention_rules() {
  return {
      {"Attention",
       {.attributes = "is_causal scale q_num_heads kv_num_heads softcap softmax_precision "
                      "qk_matmul_output_mode=0|1|2|3 left_window_size right_window_size",
        .needs = Needs::shapes,
        .outputs = 4,
        .type = type_of_attended},
       attended},
      {"RotaryEmbedding",
       {"interleaved num_heads rotary_embedding_dim", Needs::shapes},
       embedded_positions},
  };
}

}  // namespace plait::onnx
