#include "ops/network/grouped_attention.hpp"

#include <cmath>
#include <limits>

#include "ops/composite.hpp"
#include "ops/network/attention.hpp"
#include "ops/records.hpp"
#include "ops/shape/sizes.hpp"
#include "ops/support.hpp"
#include "plait/linalg.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

constexpr double masked_score = -std::numeric_limits<double>::infinity();

/// How many of `heads` share each head of x.
std::int64_t group_size(const Tensor& x, std::int64_t heads) {
  if (sizes_fit(x.shape(-3), heads)) return 1;
  if (x.shape(-3) == 0 || heads % x.shape(-3) != 0)
    fail("{} heads cannot share {} heads", heads, x.shape(-3));
  return heads / x.shape(-3);
}

std::int64_t right_window_of(const GroupedAttentionOptions& options) {
  return options.is_causal ? 0 : options.right_window;
}

/// Whether scaled_dot_product_attention() has all the options that are in use.
bool only_groups_heads(const GroupedAttentionOptions& options) {
  const std::int64_t right = right_window_of(options);
  return options.left_window < 0 && (right < 0 || (right == 0 && options.query_offset == 0)) &&
         !options.key_lengths.defined() && !options.sinks.defined() && options.softcap <= 0 &&
         !options.softmax_dtype;
}

Tensor apply_mask(const Tensor& scores, const Tensor& mask) {
  if (!mask.defined()) return scores;
  return mask.dtype() == DType::bool_ ? where(mask, scores, masked_score) : scores + mask;
}

/// 0, 1, 2, ... along the length of queries or keys, which may be dynamic.
Tensor positions_in(const Tensor& x) {
  return x.shape(-2) == unknown_dim ? reshape(arange(extent(x, -2)), {-1})
                                    : flatten(positions_along(x, -2));
}

/// Expresses the key lengths and the window by `attn_mask` and `is_causal` alone.
AttentionOptions with_one_mask(const Tensor& query, const Tensor& key,
                               const GroupedAttentionOptions& options) {
  const Tensor& lengths = options.key_lengths;
  const std::int64_t right = right_window_of(options);
  // A kernel needs no mask for the plain triangle, and skips the work above it.
  const bool is_triangle =
      right == 0 && options.query_offset == 0 && !lengths.defined() && !options.sinks.defined();
  Tensor mask = options.attn_mask;
  const auto keep_only = [&](const Tensor& visible) {
    const bool is_bool = mask.defined() && mask.dtype() == DType::bool_;
    mask = is_bool          ? logical_and(mask, visible)
           : mask.defined() ? apply_mask(mask, visible)
                            : visible;
  };
  const auto keys = [&] { return positions_in(key); };
  const auto queries = [&] {
    const Tensor own = expand_dims(positions_in(query), -1);
    if (options.query_offset >= 0) return own + options.query_offset;
    return own + ((lengths.defined() ? lengths : extent(key, -2)) - extent(query, -2));
  };
  if (lengths.defined()) keep_only(keys() < lengths);
  if (options.left_window >= 0) keep_only(keys() >= queries() - options.left_window);
  if (right >= 0 && !is_triangle) keep_only(keys() <= queries() + right);
  return {mask, is_triangle, options.scale, options.dropout_p};
}

/// `keys` have the heads of the query, and `plain` has the whole mask.
Tensor unfused_scores(const Tensor& query, const Tensor& keys, const AttentionOptions& plain,
                      const GroupedAttentionOptions& options, ScoreStage stage) {
  const double scale = plain.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape(-1))));
  Tensor y = matmul(widened(query), matrix_transpose(widened(keys))) * scale;
  if (stage == ScoreStage::scaled) return y;
  if (options.softcap > 0) y = options.softcap * tanh(y / options.softcap);
  if (stage == ScoreStage::capped) return y;
  y = apply_mask(y, plain.attn_mask);
  if (plain.is_causal) y = apply_mask(y, positions_along(y, -1) <= positions_along(y, -2));
  if (stage == ScoreStage::masked) return y;
  // A query that sees no key gives zeros. The inner where() keeps NaN out of the gradient too.
  const Tensor sees_none = max(y, -1, keepdims) == masked_score;
  const DType dtype = options.softmax_dtype.value_or(y.dtype());
  return where(sees_none, 0, softmax(astype(where(sees_none, 0, y), dtype)));
}

/// The definition. It calls attention_op, which back ends claim, wherever that op can serve.
Tensor with_repeated_heads(const Tensor& query, Tensor key, Tensor value,
                           const GroupedAttentionOptions& options) {
  AttentionOptions plain = with_one_mask(query, key, options);
  if (options.key_lengths.defined()) {
    key = zeroed_from(key, options.key_lengths);
    value = zeroed_from(value, options.key_lengths);
  }
  if (options.sinks.defined()) {
    // A sink acts as one more key and value of zeros, whose bias is the sink's logit.
    const std::int64_t count = key.shape(-2);
    const Tensor bias =
        apply_mask(zeros({count}, {query.dtype(), home_of(query)}), plain.attn_mask);
    key = pad(key, {0, 0, 0, 1});
    value = pad(value, {0, 0, 0, 1});
    plain.attn_mask =
        where(flatten(positions_along(key, -2)) < count, pad(bias, {0, 1}), options.sinks);
  }
  key = repeat_heads(key, query.shape(-3));
  value = repeat_heads(value, query.shape(-3));
  if (options.softcap <= 0 && !options.softmax_dtype)
    return scaled_dot_product_attention(query, key, value, plain);
  const Tensor weights = unfused_scores(query, key, plain, options, ScoreStage::softmax);
  return matmul(dropout(astype(weights, query.dtype()), plain.dropout_p), value);
}

Shape grouped_attention_shape(const Call& call) {
  const auto repeated = [&](std::size_t i) {
    Shape shape = call.shape(i);
    const std::int64_t group = group_size(call.input(i), call.input(0).shape(-3));
    shape.end()[-3] *= group;
    return shape;
  };
  Shape mask;
  for (std::size_t i = 3; i < call.inputs().size(); ++i)
    mask = broadcast_shapes(mask, call.shape(i));
  return attention_shape(call.shape(0), repeated(1), repeated(2), mask);
}

}  // namespace

GroupedAttentionOptions grouped_options_of(const Call& call) {
  std::size_t next = 3;
  const auto input_if = [&](std::string_view flag) {
    return call.attr<bool>(flag) ? call.input(next++) : Tensor();
  };
  const auto integer = [&](std::string_view name) { return call.attr<std::int64_t>(name); };
  GroupedAttentionOptions options{{input_if("has_mask")},  input_if("has_key_lengths"),
                                  integer("query_offset"), integer("left_window"),
                                  integer("right_window"), call.attr<double>("softcap"),
                                  input_if("has_sinks")};
  const std::int64_t queries = call.input(0).shape(-2);
  if (options.query_offset < 0 && !options.key_lengths.defined() && queries != unknown_dim &&
      call.input(1).shape(-2) >= queries)
    options.query_offset = call.input(1).shape(-2) - queries;
  if (const auto scale = call.attr<double>("scale"); !std::isnan(scale)) options.scale = scale;
  if (integer("softmax_dtype") >= 0) options.softmax_dtype = call.attr<DType>("softmax_dtype");
  return options;
}

// (query, key, value, [mask], [key_lengths], [sinks]; the options). Causal is a right window of 0.
// A NaN scale and a negative softmax_dtype stand for the defaults.
const Op grouped_attention_op{
    .name = "grouped_attention",
    .shape = grouped_attention_shape,
    .expand = decompose_unless_inference,
    .decompose =
        [](const Call& call) {
          return with_repeated_heads(call.input(0), call.input(1), call.input(2),
                                     grouped_options_of(call));
        },
};

Tensor as_bounded_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                            const GroupedAttentionOptions& options) {
  const std::int64_t right = right_window_of(options);
  const auto has_the_batch = [&](const Tensor& x) {
    return x.ndim() == 4 && x.shape(0) == query.shape(0) && x.size() > 0;
  };
  if (right > 0 || options.sinks.defined() || options.softcap > 0 || options.softmax_dtype ||
      !std::ranges::all_of(Tensors{query, key, value}, has_the_batch) ||
      key.shape(1) != value.shape(1) || query.shape(1) % key.shape(1) != 0)
    return {};
  Tensors inputs{query, key, value};
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    if (mask.ndim() > 4) return {};
    Shape shape = join_shapes({Shape(4 - mask.ndim(), 1), mask.shape()});
    shape.back() = key.shape(2);
    inputs.push_back(broadcast_to(additive_mask(mask, query.dtype()), shape));
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape(3))));
  return bounded_attention(std::move(inputs),
                           {{"scale", scale},
                            {"causal", right == 0},
                            {"zero_masked_rows", true},
                            {"zero_nan_rows", false},
                            {"group", query.shape(1) / key.shape(1)}},
                           {options.key_lengths, options.query_offset, options.left_window});
}

bool needs_lengths(const Call& call) { return !only_groups_heads(grouped_options_of(call)); }

Tensor repeat_heads(const Tensor& x, std::int64_t heads) {
  Shape sizes(x.ndim() + 1, -1);
  const std::int64_t group = group_size(x, heads);
  sizes.end()[-3] = group;
  return group == 1 ? x : flatten(expand(expand_dims(x, -3), sizes), -4, -3);
}

Tensor attention_scores(const Tensor& query, const Tensor& key,
                        const GroupedAttentionOptions& options, ScoreStage stage) {
  return unfused_scores(query, repeat_heads(key, query.shape(-3)),
                        with_one_mask(query, key, options), options, stage);
}

Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const GroupedAttentionOptions& options) {
  Tensors inputs = in_common_dtype({as_real(query), key, value});
  const bool is_plain = key.shape(-3) == query.shape(-3) && value.shape(-3) == query.shape(-3) &&
                        only_groups_heads(options);
  if (is_plain || options.dropout_p != 0)
    return with_repeated_heads(inputs[0], inputs[1], inputs[2], options);
  for (const Tensor& x : {options.attn_mask, options.key_lengths, options.sinks}) {
    if (x.defined()) inputs.push_back(x);
  }
  return apply(
      grouped_attention_op, std::move(inputs),
      {{"has_mask", options.attn_mask.defined()},
       {"has_key_lengths", options.key_lengths.defined()},
       {"has_sinks", options.sinks.defined()},
       {"scale", options.scale.value_or(std::numeric_limits<double>::quiet_NaN())},
       {"query_offset", options.query_offset},
       {"left_window", options.left_window},
       {"right_window", right_window_of(options)},
       {"softcap", options.softcap},
       {"softmax_dtype", options.softmax_dtype ? static_cast<int>(*options.softmax_dtype) : -1}});
}

}  // namespace plait
