// softmax(query · keyᵀ, scaled and masked in any order) · value
#include <algorithm>
#include <limits>

#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// The most scalings, maskings and reshapes that are looked through.
constexpr int longest_chain = 7;

/// where(filled, 0, query · transposed_key · scale) + mask
struct Scores {
  Tensor query;
  Tensor transposed_key;
  double scale = 1;
  Tensor mask{};
  Tensor filled{};
  /// That of the matmul.
  Shape shape{};
};

/// Applies the op of `y` with `mask` in place of its input number `scores`. A fill value thus goes
/// through exactly the arithmetic that it meets in the source graph.
Tensor applied_to_mask(const Tensor& y, std::size_t scores, const Tensor& mask) {
  Tensors inputs = y.node().inputs;
  inputs[scores] = mask.defined() ? mask : scalar_tensor(0, y.dtype());
  return reapply(y, std::move(inputs));
}

/// The scores after the reshape `y`, which may split or merge the batch axes. Swin does so around
/// the mask of its windows.
std::optional<Scores> regrouped(const Tensor& y, std::optional<Scores> scores) {
  const Shape& old = input_of(y, 0).shape();
  const auto kept =
      std::mismatch(old.rbegin(), old.rend(), y.shape().rbegin(), y.shape().rend()).first -
      old.rbegin();
  if (!scores || kept < 2) return std::nullopt;
  for (Tensor* mask : {&scores->mask, &scores->filled}) {
    if (mask->defined() && mask->ndim() > kept)
      *mask = reshape(broadcast_to(*mask, old), y.shape());
  }
  return scores;
}

std::optional<Scores> scores_in(const Tensor& y, int depth = longest_chain) {
  if (matches(y, matmul_op)) {
    const Scaled query = unscale(input_of(y, 0));
    const Scaled key = unscale(input_of(y, 1));
    return Scores{query.base, key.base, query.factor * key.factor, {}, {}, y.shape()};
  }
  if (depth > 0 && matches(y, reshape_op))
    return regrouped(y, scores_in(input_of(y, 0), depth - 1));
  const auto [base, factor] = unscale(y);
  const bool scales = !same_node(base, y);
  const bool adds = matches(y, add_op);
  const bool fills = matches(y, where_op);
  if (depth == 0 || (!scales && !adds && !fills)) return std::nullopt;

  for (std::size_t i = fills ? 1 : 0; i < y.node().inputs.size(); ++i) {
    const Tensor& x = input_of(y, i);
    if (x.shape() != y.shape() || (scales && !same_node(x, base))) continue;
    std::optional<Scores> scores = scores_in(x, depth - 1);
    if (!scores) continue;
    scores->scale *= factor;
    if (scores->mask.defined() || fills) {
      scores->mask = applied_to_mask(y, i, scores->mask);
    } else if (adds) {
      scores->mask = astype(input_of(y, 1 - i), y.dtype());
    }
    if (fills) {
      const Tensor hidden = i == 1 ? logical_not(input_of(y, 0)) : input_of(y, 0);
      scores->filled = scores->filled.defined() ? logical_or(scores->filled, hidden) : hidden;
    }
    return scores;
  }
  return std::nullopt;
}

/// Models in half precision take the softmax in float32, as the raised op does. A cast through
/// anything narrower than `dtype` stays.
Tensor without_cast(const Tensor& x, DType dtype) {
  if (!matches(x, astype_op)) return x;
  const DType source = input_of(x, 0).dtype();
  return result_type(source, dtype) == source && result_type(x.dtype(), dtype) == x.dtype()
             ? input_of(x, 0)
             : x;
}

/// where(isnan(x), 0, x): how exporters give zeros to a query whose keys are all masked.
bool is_nan_guard(const Tensor& y) {
  return matches(y, where_op) && is_op(input_of(y, 0), isnan_op) &&
         number_in(input_of(y, 1)) == 0.0 &&
         same_node(input_of(input_of(y, 0), 0), input_of(y, 2)) &&
         y.shape() == input_of(y, 2).shape();
}

/// where(scores == -inf, 0, softmax(scores)), as plait saves it.
bool is_hidden_row_guard(const Tensor& y) {
  if (!matches(y, where_op) || !is_op(input_of(y, 0), equal_op) ||
      !is_op(input_of(y, 2), softmax_op))
    return false;
  const Tensor& hidden = input_of(y, 0);
  return number_in(input_of(y, 1)) == 0.0 &&
         number_in(input_of(hidden, 1)) == -std::numeric_limits<double>::infinity() &&
         same_node(input_of(hidden, 0), input_of(input_of(y, 2), 0)) &&
         y.shape() == input_of(y, 2).shape();
}

/// matrix_transpose(), merged with a permutation that comes before it.
Tensor merged_transpose(const Tensor& x) {
  if (!matches(x, permute_op)) return matrix_transpose(x);
  Shape axes = permutation_of(x);
  std::swap(axes.end()[-1], axes.end()[-2]);
  return permute_dims(input_of(x, 0), axes);
}

}  // namespace

Tensor raise_attention(const Tensor& root) {
  if (!matches(root, matmul_op)) return {};
  Tensor weights = without_cast(input_of(root, 0), root.dtype());
  const bool guarded = is_nan_guard(weights);
  const bool zeroes_hidden_rows = is_hidden_row_guard(weights);
  if (guarded || zeroes_hidden_rows) weights = without_cast(input_of(weights, 2), root.dtype());
  if (!matches(weights, softmax_op) || Call(weights).axis() != weights.ndim() - 1) return {};
  const std::optional<Scores> scores = scores_in(without_cast(input_of(weights, 0), root.dtype()));
  if (!scores || scores->query.dtype() != root.dtype() || !is_moderate(scores->scale)) return {};
  if (scores->shape != weights.shape() || (zeroes_hidden_rows && !scores->mask.defined()))
    return {};

  Tensors inputs{scores->query, merged_transpose(scores->transposed_key), input_of(root, 1)};
  if (scores->mask.defined()) inputs.push_back(scores->mask);
  if (scores->filled.defined()) inputs.push_back(scores->filled);
  return apply(attention_op, inputs,
               {{"scale", scores->scale},
                {"causal", false},
                {"zero_masked_rows", zeroes_hidden_rows},
                {"zero_nan_rows", guarded}});
}

}  // namespace plait
