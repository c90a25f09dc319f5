#include <cmath>
#include <limits>

#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape attended_shape(const Call& call) {
  const Shape& query = call.shape(0);
  const Shape& key = call.shape(1);
  const Shape& value = call.shape(2);
  if (std::min({query.size(), key.size(), value.size()}) < 2 ||
      !sizes_fit(query.back(), key.back()) ||
      !sizes_fit(call.input(1).shape(-2), call.input(2).shape(-2))) {
    fail("the query {}, key {} and value {} must be [..., L, E], [..., S, E] and [..., S, V]",
         to_string(query), to_string(key), to_string(value));
  }
  Shape shape = broadcast_shapes(broadcast_shapes(batch_of(query), batch_of(key)), batch_of(value));
  shape.insert(shape.end(), {call.input(0).shape(-2), call.input(1).shape(-2)});
  if (call.inputs().size() > 3 &&
      !std::ranges::equal(broadcast_shapes(shape, call.shape(3)), shape, sizes_fit)) {
    fail("the mask {} does not broadcast to the scores {}", to_string(call.shape(3)),
         to_string(shape));
  }
  shape.back() = value.back();
  return shape;
}

/// Brings the operands to the four axes that back ends expect, and settles the default scale.
Tensor to_four_axes(const Call& call) {
  const Shape& shape = call.output().shape();
  const Shape batch = batch_of(shape);
  Tensors inputs = call.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape full = inputs[i].shape();
    full.insert(full.begin(), shape.size() - full.size(), 1);
    // A mask stays small, unless several batch axes have to become one.
    if (i < 3 || batch.size() > 2) std::ranges::copy(batch, full.begin());
    if (i == 3) full.back() = call.input(1).shape(-2);
    Shape four = full;
    if (full.size() < 4) four.insert(four.begin(), 4 - full.size(), 1);
    if (full.size() > 4) {
      four.erase(four.begin(), four.end() - 3);
      four.insert(four.begin(), element_count({full.begin(), full.end() - 3}));
    }
    inputs[i] = reshape(broadcast_to(inputs[i], full), four);
  }
  auto scale = call.attr<double>("scale");
  if (!std::isnan(scale) && std::ranges::equal(inputs, call.inputs(), same_node)) return {};
  if (std::isnan(scale))
    scale = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(inputs[0].shape(-1), 1)));
  return reshape(apply(attention_op, inputs,
                       {{"scale", scale},
                        {"causal", call.attr<bool>("causal")},
                        {"zero_masked_rows", call.attr<bool>("zero_masked_rows")},
                        {"mask_fills", call.attr<bool>("mask_fills")}}),
                 shape);
}

Tensor attend(const Call& call) {
  const auto input = [&](std::size_t i) { return widened(call.input(i)); };
  Tensor scores = matmul(input(0), matrix_transpose(input(1))) * call.attr<double>("scale");
  if (call.inputs().size() > 3) scores = scores + input(3);
  if (call.attr<bool>("mask_fills") && scores.requires_grad()) {
    scores = where(input(3) <= excluding_score, scores.detach(), scores);
  }
  if (call.attr<bool>("causal")) {
    scores =
        where(positions_along(scores, -1) <= positions_along(scores, -2), scores, minus_infinity);
  }
  Tensor weights;
  if (call.attr<bool>("zero_masked_rows") && call.inputs().size() > 3) {
    // The inner where() keeps NaN out of the gradient too.
    const Tensor masked = max(scores, -1, keepdims) == minus_infinity;
    weights = where(masked, 0, softmax(where(masked, 0, scores)));
  } else {
    weights = softmax(scores);
  }
  return astype(matmul(weights, input(2)), call.output().dtype());
}

}  // namespace

const Op attention_op{
    .name = "attention",
    .shape = attended_shape,
    .expand = to_four_axes,
    .decompose = attend,
};

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const DType dtype = result_type(result_type(as_real(query).dtype(), key.dtype()), value.dtype());
  Tensors inputs{astype(query, dtype), astype(key, dtype), astype(value, dtype)};
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    if (is_integer(mask.dtype()))
      fail("attention: the mask must hold bools or floats, not {}", to_string(mask.dtype()));
    inputs.push_back(is_floating(mask.dtype())
                         ? astype(mask, dtype)
                         : where(mask, scalar_tensor(0, dtype), minus_infinity));
  }
  // NaN stands for the default scale, until the size of a query is known.
  return apply(attention_op, std::move(inputs),
               {{"scale", options.scale.value_or(std::numeric_limits<double>::quiet_NaN())},
                {"causal", options.is_causal},
                {"zero_masked_rows", true},
                {"mask_fills", false}});
}

}  // namespace plait
