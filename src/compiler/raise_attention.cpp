// softmax(query · keyᵀ, scaled and masked in any order) · value
#include <algorithm>
#include <cmath>

#include "compiler/pattern.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// Added to a score in float32, this leaves no trace of it, just as replacing the score does. That
/// decides the rows in which all keys are masked.
constexpr double absorbing_score = -1e30;
/// The most scalings and maskings that are looked through.
constexpr int longest_chain = 5;

/// query · transposed_key · scale + mask
struct Scores {
  Tensor query;
  Tensor transposed_key;
  double scale = 1;
  Tensor mask{};
  /// Whether some of the mask stands for a where().
  bool mask_fills = false;
};

std::optional<Scores> scores_in(const Tensor& y, int depth = longest_chain) {
  if (matches(y, matmul_op)) {
    const Scaled query = unscale(input_of(y, 0));
    const Scaled key = unscale(input_of(y, 1));
    return Scores{query.base, key.base, query.factor * key.factor};
  }
  const auto look_into = [&](const Tensor& x) {
    return depth > 0 && x.shape() == y.shape() ? scores_in(x, depth - 1) : std::nullopt;
  };
  if (const auto [base, factor] = unscale(y); !same_node(base, y)) {
    std::optional<Scores> scores = look_into(base);
    if (scores) scores->scale *= factor;
    if (scores && scores->mask.defined()) scores->mask = scores->mask * factor;
    return scores;
  }
  if (matches(y, add_op)) {
    for (const auto& [x, term] : either_way(y)) {
      if (std::optional<Scores> scores = look_into(x)) {
        scores->mask = scores->mask.defined() ? scores->mask + term : astype(term, y.dtype());
        return scores;
      }
    }
  }
  if (matches(y, where_op)) {
    for (const std::size_t kept : {1, 2}) {
      const std::optional<double> fill = number_in(input_of(y, 3 - kept));
      std::optional<Scores> scores =
          fill && *fill <= excluding_score ? look_into(input_of(y, kept)) : std::nullopt;
      if (!scores) continue;
      const Tensor open = scores->mask.defined() ? scores->mask : scalar_tensor(0, y.dtype());
      const double closed = std::min(*fill, absorbing_score);
      scores->mask =
          kept == 1 ? where(input_of(y, 0), open, closed) : where(input_of(y, 0), closed, open);
      scores->mask_fills = true;
      return scores;
    }
  }
  return std::nullopt;
}

/// Models in half precision take the softmax in float32, as the raised op does.
Tensor without_cast(const Tensor& x) { return matches(x, astype_op) ? input_of(x, 0) : x; }

/// where(isnan(x), 0, x): how exporters give zeros to a query whose keys are all masked.
bool is_nan_guard(const Tensor& y) {
  return matches(y, where_op) && is_op(input_of(y, 0), isnan_op) &&
         number_in(input_of(y, 1)) == 0.0 &&
         same_node(input_of(input_of(y, 0), 0), input_of(y, 2)) &&
         y.shape() == input_of(y, 2).shape();
}

/// matrix_transpose(), in one step with a permutation before it.
Tensor turned_back(const Tensor& x) {
  if (!is_op(x, permute_op)) return matrix_transpose(x);
  Shape axes = permute_op.view(Call(x), {axes_between(0, x.ndim())}).value().strides;
  std::swap(axes.end()[-1], axes.end()[-2]);
  return permute_dims(input_of(x, 0), axes);
}

}  // namespace

Tensor raise_attention(const Tensor& root) {
  if (!matches(root, matmul_op)) return {};
  Tensor weights = without_cast(input_of(root, 0));
  const bool guarded = is_nan_guard(weights);
  if (guarded) weights = without_cast(input_of(weights, 2));
  if (!matches(weights, softmax_op) || Call(weights).axis() != weights.ndim() - 1) return {};
  const std::optional<Scores> scores = scores_in(without_cast(input_of(weights, 0)));
  if (!scores || scores->query.dtype() != root.dtype() || !std::isfinite(scores->scale)) return {};

  Tensors inputs{scores->query, turned_back(scores->transposed_key), input_of(root, 1)};
  if (scores->mask.defined()) inputs.push_back(scores->mask);
  return apply(attention_op, inputs,
               {{"scale", scores->scale},
                {"causal", false},
                {"zero_masked_rows", guarded},
                {"mask_fills", scores->mask_fills}});
}

}  // namespace plait
