#include "ops/network/attention.hpp"

#include <cmath>
#include <limits>

#include "core/graph/dag.hpp"
#include "ops/network/grouped_attention.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/functional.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape attended_shape(const Call& call) {
  const Tensor given = AttentionInputs(call).mask;
  const Shape mask = given.defined() ? given.shape() : Shape();
  const auto repeated = [&](Shape shape) {
    if (call.has("group")) shape[1] *= call.attr<std::int64_t>("group");
    return shape;
  };
  return attention_shape(call.shape(0), repeated(call.shape(1)), repeated(call.shape(2)), mask);
}

double scale_of(const Call& call) {
  const auto scale = call.attr<double>("scale");
  const std::int64_t size = std::max<std::int64_t>(call.input(0).shape(-1), 1);
  return std::isnan(scale) ? 1 / std::sqrt(static_cast<double>(size)) : scale;
}

/// Reshapes the operands to the four axes that back ends expect, and resolves the default scale.
Tensor to_four_axes(const Call& call) {
  if (call.has("group") || call.has("offset")) return {};
  const Shape& shape = call.output().shape();
  const Shape batch = batch_of(shape);
  Tensors inputs = call.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape full = inputs[i].shape();
    full.insert(full.begin(), shape.size() - full.size(), 1);
    // A mask stays small, unless several batch axes have to become one.
    if (i < 3 || batch.size() > 2) std::ranges::copy(batch, full.begin());
    if (i >= 3) full.back() = call.input(1).shape(-2);
    Shape four = full;
    if (full.size() < 4) four.insert(four.begin(), 4 - full.size(), 1);
    if (full.size() > 4) {
      four.erase(four.begin(), four.end() - 3);
      four.insert(four.begin(), element_count({full.begin(), full.end() - 3}));
    }
    inputs[i] = reshape(broadcast_to(inputs[i], full), four);
  }
  if (!std::isnan(call.attr<double>("scale")) &&
      std::ranges::equal(inputs, call.inputs(), same_node))
    return {};
  return reshape(apply(attention_op, inputs,
                       {{"scale", scale_of(call)},
                        {"causal", call.attr<bool>("causal")},
                        {"zero_masked_rows", call.attr<bool>("zero_masked_rows")},
                        {"zero_nan_rows", call.attr<bool>("zero_nan_rows")}}),
                 shape);
}

/// The keys or the values, with a head for each query head.
Tensor for_each_head(const Call& call, const Tensor& x) {
  return call.has("group") ? repeat_heads(x, call.shape(0)[1]) : x;
}

/// The scores, with -inf for the keys that a query does not see.
Tensor within_bounds(Tensor scores, const KeyBounds& bounds, bool causal) {
  const auto& [lengths, offset, window] = bounds;
  if (!causal && window < 0 && !lengths.defined()) return scores;
  const Tensor keys = positions_along(scores, -1);
  Tensor queries = positions_along(scores, -2);
  if (offset != 0) queries = offset > 0 ? queries + offset : queries + (lengths - scores.shape(-2));
  if (lengths.defined()) scores = where(keys < lengths, scores, minus_infinity);
  if (window >= 0) scores = where(keys >= queries - window, scores, minus_infinity);
  return causal ? where(keys <= queries, scores, minus_infinity) : scores;
}

/// The softmax of the scores. It also serves the gradient ops, which start with the same inputs and
/// have the same attributes.
Tensor weights_of(const Call& call) {
  const AttentionInputs in(call);
  const Tensor query = widened(in.query);
  const Tensor keys = matrix_transpose(widened(for_each_head(call, in.key)));
  const double scale = scale_of(call);
  // In this order, a score overflows only if it must.
  Tensor scores = std::abs(scale) < 1 ? matmul(query * scale, keys) : matmul(query, keys) * scale;
  if (in.filled.defined()) scores = where(in.filled, 0, scores);
  if (in.mask.defined()) scores = scores + widened(in.mask);
  scores = within_bounds(scores, in.bounds, call.attr<bool>("causal"));
  if (call.attr<bool>("zero_nan_rows")) {
    const Tensor weights = softmax(scores);
    return where(isnan(weights), 0, weights);
  }
  if (!in.zeroes_masked_rows) return softmax(scores);
  // max() will not do: for a TOSA file, IREE starts a maximum from the lowest finite number.
  const Tensor is_empty = all(scores == minus_infinity, -1, keepdims);
  // The inner where() keeps NaN out of the gradient too.
  return where(is_empty, 0, softmax(where(is_empty, 0, scores)));
}

/// The gradients of those inputs of attention_op that are `wanted`.
Tensors gradients_of(const Call& call, const Tensor& given,
                     const std::function<bool(std::size_t)>& wanted) {
  const AttentionInputs in(call);
  const Tensor dy = widened(given);
  const Tensor weights = weights_of(call);
  Tensors gradients(call.inputs().size());
  if (wanted(2)) gradients[2] = matmul(matrix_transpose(weights), dy);
  const Tensor weight_gradients = matmul(dy, matrix_transpose(widened(in.value)));
  Tensor scores = weights * (weight_gradients - sum(weights * weight_gradients, -1, keepdims));
  if (wanted(3)) gradients[3] = scores;
  if (in.filled.defined()) scores = where(in.filled, 0, scores);
  if (wanted(0)) gradients[0] = matmul(scores, widened(in.key)) * scale_of(call);
  if (wanted(1))
    gradients[1] = matmul(matrix_transpose(scores), widened(in.query)) * scale_of(call);
  return gradients;
}

/// The gradient ops are used only in a trace, where they can share the weights or be claimed.
Tensors attention_gradient(const Call& call, const Tensor& dy) {
  if (Trace::current() == nullptr || is_grad_enabled() || call.needs(3))
    return gradients_of(call, dy, [&](std::size_t i) { return call.needs(i); });
  Tensors inputs = call.inputs();
  inputs.push_back(dy);
  Attributes attributes = call.output().node().attributes;
  inputs.push_back(apply(attention_statistics_op, inputs, attributes));
  attributes.push_back({"input", 0});
  Tensors gradients(call.inputs().size());
  for (int i = 0; i < 3; ++i) {
    attributes.back() = {"input", i};
    if (call.needs(i)) gradients[i] = apply(attention_gradient_op, inputs, attributes);
  }
  return gradients;
}

Tensor weigh_values(const Call& call, const Tensor& weights) {
  const AttentionInputs in(call);
  const Tensor& lengths = in.bounds.lengths;
  const Tensor values = lengths.defined() ? zeroed_from(in.value, lengths) : in.value;
  return astype(matmul(weights, widened(for_each_head(call, values))), call.output().dtype());
}

/// It has the inputs and attributes of attention_op.
const Op attention_weights_op{
    .name = "attention_weights",
    .shape =
        [](const Call& call) {
          Shape shape = attended_shape(call);
          shape.back() = call.input(1).shape(-2);
          return shape;
        },
    .expand =
        [](const Call& call) {
          return astype(broadcast_to(weights_of(call), call.output().shape()),
                        call.output().dtype());
        },
};

/// attention_op with a dropout_p, which applies only if the Model is replayed in training mode.
const Op attention_layer_op{
    .name = "attention",
    .shape = attended_shape,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      if (!training) return {};
      if (!*training) return apply(attention_op, call.inputs(), call.output().node().attributes);
      return weigh_values(call, dropout(weights_of(call), call.attr<double>("dropout_p")));
    },
};

Tensor call_attention(const Op& op, const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttentionOptions& options) {
  const DType dtype = result_type(result_type(as_real(query).dtype(), key.dtype()), value.dtype());
  Tensors inputs{astype(query, dtype), astype(key, dtype), astype(value, dtype)};
  if (options.attn_mask.defined()) inputs.push_back(additive_mask(options.attn_mask, dtype));
  // NaN stands for the default scale, until the size of a query is known.
  return apply(op, std::move(inputs),
               {{"scale", options.scale.value_or(std::numeric_limits<double>::quiet_NaN())},
                {"causal", options.is_causal},
                {"zero_masked_rows", true},
                {"zero_nan_rows", false},
                {"dropout_p", options.dropout_p}});
}

}  // namespace

Tensor additive_mask(const Tensor& mask, DType dtype) {
  if (is_integer(mask.dtype()))
    fail("attention: the mask must hold bools or floats, not {}", to_string(mask.dtype()));
  return is_floating(mask.dtype()) ? astype(mask, dtype)
                                   : where(mask, scalar_tensor(0, dtype), minus_infinity);
}

Tensor zeroed_from(const Tensor& x, const Tensor& lengths) {
  return where(positions_along(x, -2) < lengths, x, 0);
}

Tensor bounded_attention(Tensors inputs, Attributes attributes, const KeyBounds& bounds) {
  if (bounds.lengths.defined()) {
    inputs.push_back(astype(bounds.lengths, DType::int64));
    attributes.emplace_back("has_lengths", true);
  }
  attributes.insert(attributes.end(), {{"offset", bounds.offset}, {"window", bounds.window}});
  return apply(attention_op, std::move(inputs), std::move(attributes));
}

Shape attention_shape(const Shape& query, const Shape& key, const Shape& value, const Shape& mask) {
  if (std::min({query.size(), key.size(), value.size()}) < 2 ||
      !sizes_fit(query.back(), key.back()) || !sizes_fit(key.end()[-2], value.end()[-2])) {
    fail("the query {}, key {} and value {} must be [..., L, E], [..., S, E] and [..., S, V]",
         to_string(query), to_string(key), to_string(value));
  }
  Shape shape = broadcast_shapes(broadcast_shapes(batch_of(query), batch_of(key)), batch_of(value));
  shape.insert(shape.end(), {query.end()[-2], key.end()[-2]});
  if (!std::ranges::equal(broadcast_shapes(shape, mask), shape, sizes_fit))
    fail("the mask {} does not broadcast to the scores {}", to_string(mask), to_string(shape));
  shape.back() = value.back();
  return shape;
}

AttentionInputs::AttentionInputs(const Call& call)
    : query(call.input(0)), key(call.input(1)), value(call.input(2)) {
  const Op* const op = call.output().node().op;
  std::size_t count = call.inputs().size();
  if (op == &attention_gradient_op) statistics = call.input(--count);
  if (op == &attention_gradient_op || op == &attention_statistics_op) dy = call.input(--count);
  if (call.has("offset")) {
    bounds = {call.has("has_lengths") ? call.input(--count) : Tensor(),
              call.attr<std::int64_t>("offset"), call.attr<std::int64_t>("window")};
  }
  if (count > 3) mask = call.input(3);
  if (count > 4) filled = call.input(4);
  zeroes_masked_rows = call.attr<bool>("zero_masked_rows") && (count > 3 || call.has("offset"));
}

bool is_attention(const Tensor& x) {
  return is_op(x, attention_op) || is_op(x, attention_statistics_op) ||
         is_op(x, attention_gradient_op);
}

const Op attention_op{
    .name = "attention",
    .shape = attended_shape,
    .expand = to_four_axes,
    .decompose = [](const Call& call) { return weigh_values(call, weights_of(call)); },
    .gradient = attention_gradient,
};

const Op attention_statistics_op{
    .name = "attention_statistics",
    .dtype = [](const Call&) { return DType::float32; },
    .shape =
        [](const Call& call) {
          return Shape{call.shape(0)[0], call.shape(0)[1], call.shape(0)[2], 4};
        },
    .decompose = [](const Call& call) { return zeros_like(call.output()); },
};

const Op attention_gradient_op{
    .name = "attention_gradient",
    .dtype = [](const Call& call) { return call.input(0).dtype(); },
    .shape = [](const Call& call) { return call.shape(call.attr<int>("input")); },
    .decompose =
        [](const Call& call) {
          const auto which = call.attr<std::size_t>("input");
          const Tensors gradients = gradients_of(call, AttentionInputs(call).dy,
                                                 [&](std::size_t i) { return i == which; });
          return astype(gradients[which], call.output().dtype());
        },
};

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (options.dropout_p == 0) return call_attention(attention_op, query, key, value, options);
  return matmul(dropout(attention_weights(query, key, value, options), options.dropout_p), value);
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options) {
  return call_attention(attention_weights_op, query, key, value, options);
}

Tensor attention_layer(const Tensor& query, const Tensor& key, const Tensor& value,
                       AttentionOptions options, bool training) {
  if (options.dropout_p > 0 && !replays_in_training())
    return call_attention(attention_layer_op, query, key, value, options);
  if (!training) options.dropout_p = 0;
  return scaled_dot_product_attention(query, key, value, options);
}

}  // namespace plait
