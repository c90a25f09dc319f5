#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::keras {
namespace {

using S = const Site&;

/// Added to a score, it leaves nothing of it. So a query whose keys are all masked weighs them
/// equally.
constexpr double swamping_score = -1e30;

Tensor both(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? logical_and(a, b) : a.defined() ? a : b;
}

/// [queries, keys]: how far each query lies after each key.
Tensor distances(const Tensor& query, const Tensor& key, int axis) {
  return along(0, 2, arange(extent(query, axis))) - along(1, 2, arange(extent(key, axis)));
}

Tensor as_scores(const Tensor& mask, DType dtype) {
  return where(mask, scalar_tensor(0, dtype), swamping_score);
}

/// In the order in which an .h5 file has them.
Weights head_weights(const Layer& layer) {
  Weights weights;
  for (const std::string part : {"query", "key", "gate", "value", "output"}) {
    if (part == "gate" && !layer.config["use_gate"]) continue;
    for (Weight& weight : kernel_and_bias(layer)) {
      weight.name = (part == "output" ? "attention_output" : part) + '/' + weight.name;
      weight.folder = part + "_dense";
      weights.push_back(weight);
    }
  }
  return weights;
}

/// MultiHeadAttention and GroupedQueryAttention.
class Heads {
 public:
  explicit Heads(S s)
      : s_(s),
        query_(at_least(3, s.input())),
        value_(s["value"].tensor()),
        key_(s["key"].given() ? s["key"].tensor() : value_),
        axes_(s["attention_axes"].integers(axes_between(1, query_.ndim() - 1))) {
    for (std::int64_t& axis : axes_) axis = normalize_axis(axis, query_.ndim());
    if (axes_.empty()) fail("it has no attention_axes");
    // The projections have the heads as their last axis but one.
    order_ = axes_between(0, query_.ndim());
    std::erase_if(order_, [&](std::int64_t axis) { return std::ranges::count(axes_, axis) > 0; });
    order_.insert(order_.end(), axes_.begin(), axes_.end());
    order_.push_back(query_.ndim());
  }

  [[nodiscard]] KerasValue run() const {
    const Tensor query = by_head("query", query_);
    const auto for_each_query = [&](const Tensor& x) {
      return repeated(x, query.shape(-3) / std::max<std::int64_t>(x.shape(-3), 1), -3);
    };
    const Tensor key = for_each_query(by_head("key", key_));
    const Tensor value = for_each_query(by_head("value", value_));
    const AttentionOptions options = this->options(query.dtype());
    const auto weights = [&] { return attention_weights(query, key, value, options); };
    Tensor y = s_.training() == true ? matmul(dropped(s_, weights(), options.dropout_p), value)
                                     : attention_layer(query, key, value, options, false);
    if (s_["use_gate"]) y = y * sigmoid(by_head("gate", query_));

    Integers back(order_.size());
    for (int i = 0; i < std::ssize(order_); ++i) back.at(order_[i]) = i;
    y = permute_dims(spread(y, -2, query_), back);
    const Flow output{projected("attention_output", flatten(y, -2), 2), own_mask("query")};
    if (!s_["return_attention_scores"]) return output;
    return KerasValue::List{output, spread(spread(weights(), -2, query_), -1, key_)};
  }

 private:
  /// The first `bound` axes of the kernel go with the last of x.
  [[nodiscard]] Tensor projected(const std::string& part, const Tensor& x, int bound) const {
    const Tensor kernel = at_least(3, s_.weight(part + "/kernel"));
    const Tensor bias = s_.optional_weight(part + "/bias");
    const Tensor y = matmul(x, flatten(flatten(kernel, 0, bound - 1), 1));
    return unflatten(bias.defined() ? y + flatten(bias) : y, -1,
                     {kernel.shape().begin() + bound, kernel.shape().end()});
  }

  /// [batch..., heads, positions, size]
  [[nodiscard]] Tensor by_head(const std::string& part, const Tensor& x) const {
    const Tensor y = permute_dims(projected(part, astype(x, s_.real_dtype()), 1), order_);
    return axes_.size() == 1 ? y : flatten(y, -1 - static_cast<int>(axes_.size()), -2);
  }

  /// y, with its positions in the attention axes that `source` has them in.
  [[nodiscard]] Tensor spread(const Tensor& y, int axis, const Tensor& source) const {
    Shape sizes;
    for (const std::int64_t each : axes_) sizes.push_back(source.shape(static_cast<int>(each)));
    return sizes.size() == 1 ? y : unflatten(y, axis, sizes);
  }

  /// The one that the tensor `input` comes with.
  [[nodiscard]] Tensor own_mask(const std::string& input) const {
    const KerasValue flow = input == "query" ? s_.first() : s_[input];
    return flow.is<Flow>() && s_.layer.dialect.attention_heeds_masks() ? flow.flow().mask
                                                                       : Tensor();
  }

  /// A layer that strips masks puts the query's own in the place of the argument `query_mask`.
  [[nodiscard]] Tensor mask_of(const std::string& input) const {
    const KerasValue given = s_[input + "_mask"];
    if (!given.given() || (input == "query" && strips_masks(s_.layer))) return own_mask(input);
    return astype(given.tensor(), DType::bool_);
  }

  [[nodiscard]] AttentionOptions options(DType dtype) const {
    Tensor mask = mask_of("attention");
    for (const auto& [input, axis] : {std::pair("query", -1), {"value", -2}, {"key", -2}}) {
      if (const Tensor own = mask_of(input); own.defined())
        mask = both(mask, expand_dims(own, axis));
    }
    if (s_["sliding_window"])
      mask = both(mask, abs(distances(query_, value_, 1)) < s_["sliding_window"].integer());
    AttentionOptions options{.is_causal = s_["use_causal_mask"].flag(false),
                             .dropout_p = s_.training() == false ? 0 : s_["dropout"].real(0)};
    if (!mask.defined() && (!options.is_causal || axes_.size() == 1)) return options;

    if (axes_.size() > 1) fail("a mask is not supported with several attention_axes");
    if (std::exchange(options.is_causal, false))
      mask = both(mask, distances(query_, value_, 1) >= 0);
    while (mask.ndim() <= query_.ndim()) mask = expand_dims(mask, -3);
    const Dialect& dialect = s_.layer.dialect;
    const bool is_fused = dialect.fuses_attention() && !s_["dropout"] &&
                          !s_["return_attention_scores"] && query_.ndim() == 3;
    options.attn_mask =
        dialect.softmax_zeroes_masked() && !is_fused ? mask : as_scores(mask, dtype);
    return options;
  }

  S s_;
  Tensor query_;
  Tensor value_;
  Tensor key_;
  Integers axes_;
  /// From a projection to [batch..., heads, attention axes..., size].
  Integers order_;
};

Weights score_weights(const Layer& layer) {
  Weights weights;
  if (layer.config["use_scale"]) weights.push_back({"scale"});
  if (layer.config["score_mode"] == "concat") weights.push_back({"concat_score_weight"});
  return weights;
}

Tensor scores_of(S s, const Tensor& query, const Tensor& key) {
  const Tensor scale = s.optional_weight("scale");
  const auto scaled = [&](const Tensor& x) { return scale.defined() ? x * scale : x; };
  const bool is_additive = s.layer.kind == "AdditiveAttention";
  if (!is_additive && s["score_mode"] != "concat")
    return scaled(matmul(query, matrix_transpose(key)));
  const Tensor pairs = expand_dims(query, -2) + expand_dims(key, -3);
  return is_additive ? sum(scaled(tanh(pairs)), -1)
                     : s.weight("concat_score_weight") * sum(tanh(scaled(pairs)), -1);
}

/// Luong's and Bahdanau's, whose input is [query, value] or [query, value, key].
KerasValue attended(S s) {
  const std::vector<Flow> inputs = s.flows();
  if (inputs.size() < 2) fail("it takes a query and a value");
  const Flow& query = inputs[0];
  const Flow& value = inputs[1];
  Tensor scores = scores_of(s, query.tensor, inputs.back().tensor);
  Tensor mask = value.mask.defined() ? expand_dims(value.mask, -2) : Tensor();
  if (s["use_causal_mask"]) mask = both(mask, distances(query.tensor, value.tensor, -2) >= 0);
  Tensor weights = softmax(mask.defined() ? scores + as_scores(mask, scores.dtype()) : scores);
  if (mask.defined() && s.layer.dialect.attention_zeroes_masked())
    weights = where(mask, weights, 0);
  weights = dropped(s, weights, s["dropout"].real(0));

  const Tensor y = matmul(weights, value.tensor);
  const Flow output{query.mask.defined() ? where(expand_dims(query.mask, -1), y, 0) : y,
                    s.passed_mask()};
  return s["return_attention_scores"] ? KerasValue(KerasValue::List{output, weights})
                                      : KerasValue(output);
}

/// Its operands are [batch, positions, heads, size].
Tensor attention_op(S s) {
  const Tensor query = transpose(s.input(), 1, 2);
  const auto operand = [&](std::string_view name) {
    const Tensor x = transpose(s[name].tensor(), 1, 2);
    return repeated(x, query.shape(1) / std::max<std::int64_t>(x.shape(1), 1), 1);
  };
  AttentionOptions options{.is_causal = s["is_causal"].flag(false)};
  if (s["scale"].given()) options.scale = s["scale"].real();
  if (s["mask"].given()) options.attn_mask = as_scores(s.mask(), query.dtype());
  if (s["bias"].given()) options.attn_mask = plus_if_any(s["bias"].tensor(), options.attn_mask);
  return transpose(scaled_dot_product_attention(query, operand("key"), operand("value"), options),
                   1, 2);
}

}  // namespace

bool strips_masks(const Layer& layer) {
  return layer.kind == "MultiHeadAttention" && !layer.custom &&
         layer.dialect.attention_strips_masks();
}

Rules attention_rules() {
  return {
      {"MultiHeadAttention GroupedQueryAttention GroupQueryAttention",
       "value key; query_mask value_mask key_mask attention_mask return_attention_scores "
       "use_causal_mask num_heads key_dim value_dim head_dim num_query_heads num_key_value_heads "
       "dropout use_bias output_shape attention_axes sliding_window flash_attention use_gate "
       "query_shape key_shape value_shape",
       [](S s) { return Heads(s).run(); },
       {.weights = head_weights, .default_training = std::nullopt}},
      {"Attention AdditiveAttention",
       "mask; use_scale score_mode=dot|concat dropout use_causal_mask/causal "
       "return_attention_scores",
       attended,
       {score_weights}},
      {"ops.DotProductAttention", "key value bias mask scale; is_causal flash_attention",
       attention_op},
  };
}

}  // namespace plait::keras
