// Losses that compare each element with its own target.
#include "plait/losses.hpp"

#include <algorithm>
#include <limits>

#include "ops/eager_fusion.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/network/losses.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// PyTorch's bounds, which keep the loss and the gradient of a confident wrong prediction finite.
constexpr double least_logarithm = -100;
constexpr double least_variance = 1e-12;

/// Refuses to broadcast [n, 1] against [n], which would compare every pair and is never intended.
void require_fit(std::string_view loss, const Tensor& input, std::string_view role,
                 const Tensor& other) {
  if (!other.defined() || !is_ranked(input) || !is_ranked(other)) return;
  const auto fits = [](std::int64_t a, std::int64_t b) { return a == 1 || sizes_fit(a, b); };
  const Shape& shape = other.shape();
  if (other.ndim() > input.ndim() ||
      !std::equal(shape.rbegin(), shape.rend(), input.shape().rbegin(), fits)) {
    fail("{}: the input is {}, but the {} is {}", loss, to_string(input.shape()), role,
         to_string(shape));
  }
}

/// Applies `each` to the input and the target, in at least float32, and to any `third` operand, and
/// reduces the losses.
Tensor compare(std::string_view loss, const Tensor& input, const Tensor& target,
               const Tensor& weight, Reduction reduction, Definition each,
               Attributes attributes = {}, const Tensor& third = {}) {
  require_fit(loss, input, "target", target);
  require_fit(loss, input, "weight", weight);
  const Tensors both = in_common_dtype({as_real(input), target});
  Tensors operands{widened(both[0]), widened(both[1])};
  if (third.defined()) operands.push_back(third.detach());
  Tensor losses = fused_map(each, operands, std::move(attributes));
  if (weight.defined()) losses = losses * weight.detach();
  // A loss on a parameter is a regularisation penalty, and has no batch axis.
  const bool sums_batch = reduction == Reduction::sum && !input.is_variable();
  return astype(sums_batch ? apply(loss_sum_op, {losses}) : reduced(losses, reduction),
                both[0].dtype());
}

Tensor error_of(const Call& call) { return call.input(0) - call.input(1); }

/// Quadratic for an error below `bound`, and linear beyond it.
Tensor huber(const Tensor& error, double bound) {
  const Tensor within = clip(error, -bound, bound);
  return within * (error - 0.5 * within);
}

Tensor bounded_log(const Tensor& x) { return clip(log(x), least_logarithm); }
Tensor bounded_log_of_rest(const Tensor& x) { return clip(log1p(-x), least_logarithm); }

/// (probabilities, targets)
const Op binary_cross_entropy_op{
    .name = "binary_cross_entropy",
    .shape = [](const Call& call) { return broadcast_shapes(call.shape(0), call.shape(1)); },
    .decompose =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          const Tensor& target = call.input(1);
          return (target - 1) * bounded_log_of_rest(x) - target * bounded_log(x);
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor& x = call.input(0);
      // An input outside [0, 1] gets a gradient of NaN, like its loss.
      const Tensor variance =
          where(logical_or(x < 0, x > 1), std::numeric_limits<double>::quiet_NaN(),
                clip(x * (1 - x), least_variance));
      return {dy * (x - call.input(1)) / variance,
              call.needs(1) ? dy * (bounded_log_of_rest(x) - bounded_log(x)) : Tensor()};
    },
};

void require_probabilities(const Tensor& x) {
  check_elements(x, [](const Tensor& values) {
    for (const double value : values.to_vector<double>()) {
      if (value < 0 || value > 1) {
        fail(
            "binary_cross_entropy: {:.6g} is not a probability; see "
            "binary_cross_entropy_with_logits",
            value);
      }
    }
  });
}

}  // namespace

const Op loss_sum_op{
    .name = "loss_sum",
    .shape = [](const Call&) { return Shape{}; },
    .decompose = [](const Call& call) { return sum(call.input(0)); },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {broadcast_to(dy, call.shape(0))};
    },
};

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return compare("mse_loss", input, target, {}, options.reduction,
                 [](const Call& call) { return square(error_of(call)); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return compare("l1_loss", input, target, {}, options.reduction,
                 [](const Call& call) { return abs(error_of(call)); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options) {
  const double beta = options.beta;
  if (!(beta >= 0)) fail("smooth_l1_loss: beta cannot be {}", beta);
  return compare("smooth_l1_loss", input, target, {}, options.reduction,
                 [](const Call& call) {
                   const auto bound = call.attr<double>("beta");
                   return bound == 0 ? abs(error_of(call)) : huber(error_of(call), bound) / bound;
                 },
                 {{"beta", beta}});
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  if (!(options.delta > 0)) fail("huber_loss: delta must be positive, not {}", options.delta);
  return compare("huber_loss", input, target, {}, options.reduction,
                 [](const Call& call) { return huber(error_of(call), call.attr<double>("delta")); },
                 {{"delta", options.delta}});
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BCELossOptions& options) {
  require_probabilities(input);
  return compare(binary_cross_entropy_op.name, input, target, options.weight, options.reduction,
                 [](const Call& call) { return apply(binary_cross_entropy_op, call.inputs()); });
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options) {
  constexpr std::string_view name = "binary_cross_entropy_with_logits";
  const Tensor& boost = options.pos_weight;
  require_fit(name, input, "pos_weight", boost);
  return compare(
      name, input, target, options.weight, options.reduction,
      [](const Call& call) {
        const Tensor& x = call.input(0);
        const Tensor& y = call.input(1);
        return (1 - y) * softplus(x) +
               (call.inputs().size() > 2 ? y * call.input(2) : y) * softplus(-x);
      },
      {}, boost);
}

}  // namespace plait
