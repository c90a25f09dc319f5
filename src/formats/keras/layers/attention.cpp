#include "formats/keras/layers/families.hpp"
#include "ops/network/grouped_attention.hpp"
#include "ops/network/layers.hpp"

namespace plait::keras {
namespace {

/// Adding this erases a score, so a query whose keys are all masked weighs them equally.
constexpr double mask_bias = -1e30;

Tensor both(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? logical_and(a, b) : a.defined() ? a : b;
}

/// [queries, keys]: how far each query lies after each key.
Tensor distances(const Tensor& query, const Tensor& key, int axis) {
  return along(0, 2, arange(extent(query, axis))) - along(1, 2, arange(extent(key, axis)));
}

Tensor as_bias(const Tensor& mask, DType dtype) {
  return where(mask, scalar_tensor(0, dtype), mask_bias);
}

/// The weights, in the order of an .h5 file.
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
    const Tensor key = by_head("key", key_);
    const Tensor value = by_head("value", value_);
    const auto all = [&](const Tensor& x) { return repeat_heads(x, query.shape(-3)); };
    const AttentionOptions options = this->options(query.dtype());
    const auto weights = [&] { return attention_weights(query, all(key), all(value), options); };
    Tensor y = s_.training() == true ? matmul(dropped(s_, weights(), options.dropout_p), all(value))
               : options.dropout_p > 0
                   ? attention_layer(query, all(key), all(value), options, false)
                   : grouped_attention(query, key, value, {options});
    if (s_["use_gate"]) y = y * sigmoid(by_head("gate", query_));

    Integers back(order_.size());
    for (int i = 0; i < std::ssize(order_); ++i) back.at(order_[i]) = i;
    y = permute_dims(unflatten_positions(y, -2, query_), back);
    const Flow output{projected("attention_output", flatten(y, -2), 2), own_mask("query")};
    if (!s_["return_attention_scores"]) return output;
    return KerasValue::List{
        output, unflatten_positions(unflatten_positions(weights(), -2, query_), -1, key_)};
  }

 private:
  /// Contracts the last axis of x with the first `input_axes` axes of the kernel.
  [[nodiscard]] Tensor projected(const std::string& part, const Tensor& x, int input_axes) const {
    const Tensor kernel = at_least(3, s_.weight(part + "/kernel"));
    const Tensor bias = s_.optional_weight(part + "/bias");
    const Tensor y = matmul(x, flatten(flatten(kernel, 0, input_axes - 1), 1));
    return unflatten(bias.defined() ? y + flatten(bias) : y, -1,
                     {kernel.shape().begin() + input_axes, kernel.shape().end()});
  }

  /// [batch..., heads, positions, size]
  [[nodiscard]] Tensor by_head(const std::string& part, const Tensor& x) const {
    const Tensor y = permute_dims(projected(part, astype(x, s_.real_dtype()), 1), order_);
    return axes_.size() == 1 ? y : flatten(y, -1 - static_cast<int>(axes_.size()), -2);
  }

  /// Splits `axis` of y, which holds flattened positions, into the attention axes of `source`.
  [[nodiscard]] Tensor unflatten_positions(const Tensor& y, int axis, const Tensor& source) const {
    Shape sizes;
    for (const std::int64_t each : axes_) sizes.push_back(source.shape(static_cast<int>(each)));
    return sizes.size() == 1 ? y : unflatten(y, axis, sizes);
  }

  /// The Keras mask that is attached to the tensor `input`.
  [[nodiscard]] Tensor own_mask(const std::string& input) const {
    const KerasValue flow = input == "query" ? s_.first() : s_[input];
    return flow.is<Flow>() && s_.layer.dialect.attention_heeds_masks() ? flow.flow().mask
                                                                       : Tensor();
  }

  /// A layer that strips masks ignores the argument `query_mask`, and uses the query's own mask.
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
    options.attn_mask = dialect.softmax_zeroes_masked() && !is_fused ? mask : as_bias(mask, dtype);
    return options;
  }

  S s_;
  Tensor query_;
  Tensor value_;
  Tensor key_;
  Integers axes_;
  /// The permutation from a projection to [batch..., heads, attention axes..., size].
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

/// Luong's and Bahdanau's attention, whose input is [query, value] or [query, value, key].
KerasValue classic_attention(S s) {
  const std::vector<Flow> inputs = s.flows();
  if (inputs.size() < 2) fail("it takes a query and a value");
  const Flow& query = inputs[0];
  const Flow& value = inputs[1];
  Tensor scores = scores_of(s, query.tensor, inputs.back().tensor);
  Tensor mask = value.mask.defined() ? expand_dims(value.mask, -2) : Tensor();
  if (s["use_causal_mask"]) mask = both(mask, distances(query.tensor, value.tensor, -2) >= 0);
  Tensor weights = softmax(mask.defined() ? scores + as_bias(mask, scores.dtype()) : scores);
  if (mask.defined() && s.layer.dialect.attention_zeroes_masked())
    weights = where(mask, weights, 0);
  weights = dropped(s, weights, s["dropout"].real(0));

  const Tensor y = matmul(weights, value.tensor);
  const Flow output{query.mask.defined() ? where(expand_dims(query.mask, -1), y, 0) : y,
                    s.passed_mask()};
  return s["return_attention_scores"] ? KerasValue(KerasValue::List{output, weights})
                                      : KerasValue(output);
}

/// The operands are [batch, positions, heads, size].
Tensor dot_product_attention(S s) {
  const Tensor query = transpose(s.input(), 1, 2);
  const Tensor key = transpose(s["key"].tensor(), 1, 2);
  const Tensor value = transpose(s["value"].tensor(), 1, 2);
  AttentionOptions options{.is_causal = s["is_causal"].flag(false)};
  if (s["scale"].given()) options.scale = s["scale"].real();
  if (s["mask"].given()) options.attn_mask = as_bias(s.mask(), query.dtype());
  if (s["bias"].given()) options.attn_mask = plus_if_any(s["bias"].tensor(), options.attn_mask);
  return transpose(grouped_attention(query, key, value, {options}), 1, 2);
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
       classic_attention,
       {score_weights}},
      {"ops.DotProductAttention", "key value bias mask scale; is_causal flash_attention",
       dot_product_attention},
  };
}

}  // namespace plait::keras
