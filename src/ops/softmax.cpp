// Softmax, and the losses.
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// Shifting by the maximum keeps exp() finite and leaves the result unchanged.
Tensor shifted(const Call& call) {
  const Tensor x = widened(call.input(0));
  return x - max(x, call.axis(), keepdims);
}

const Op log_softmax_op{
    .name = "log_softmax",
    .shape = same_along_axis,
    .decompose =
        [](const Call& call) {
          const Tensor x = shifted(call);
          return astype(x - log(sum(exp(x), call.axis(), keepdims)), call.output().dtype());
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {dy - exp(call.output()) * sum(widened(dy), call.axis(), keepdims)};
    },
};

/// (logits, classes)
const Op cross_entropy_op{
    .name = "cross_entropy",
    .shape =
        [](const Call& call) {
          Shape expected = call.shape(0);
          if (expected.size() >= 2) expected.erase(expected.begin() + 1);
          if (call.shape(0).size() < 2 || !std::ranges::equal(expected, call.shape(1), sizes_fit)) {
            fail(
                "logits of [batch, classes, ...] need targets of [batch, ...], but they are {} and "
                "{}",
                to_string(call.shape(0)), to_string(call.shape(1)));
          }
          if (!is_integer(call.input(1).dtype()))
            fail("targets must be class indices, not {}", to_string(call.input(1).dtype()));
          return Shape{};
        },
    .decompose =
        [](const Call& call) {
          const Tensor picked = take_along_axis(log_softmax(widened(call.input(0)), 1),
                                                expand_dims(call.input(1), 1), 1);
          return reshape(astype(-mean(picked, {}, keepdims), call.output().dtype()), {});
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor logits = widened(call.input(0));
      const Tensor is_target = positions_along(logits, 1) == expand_dims(call.input(1), 1);
      return {
          (softmax(logits, 1) - astype(is_target, logits.dtype())) * (dy / call.input(1).size()),
          Tensor()};
    },
};

}  // namespace

const Op softmax_op{
    .name = "softmax",
    .shape = same_along_axis,
    .decompose =
        [](const Call& call) {
          const Tensor e = exp(shifted(call));
          return astype(e / sum(e, call.axis(), keepdims), call.output().dtype());
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor y = widened(call.output());
      return {y * (dy - sum(dy * y, call.axis(), keepdims))};
    },
};

Tensor softmax(const Tensor& x, int axis) {
  return apply(softmax_op, {as_real(x)}, {{"axis", axis}});
}
Tensor log_softmax(const Tensor& x, int axis) {
  return apply(log_softmax_op, {as_real(x)}, {{"axis", axis}});
}

Tensor mse_loss(const Tensor& input, const Tensor& target) { return mean(square(input - target)); }
Tensor cross_entropy(const Tensor& input, const Tensor& target) {
  if (input.node().type.shape.size() > 1 && is_integer(target.dtype()))
    require_labels("cross_entropy", target, input.shape(1));
  return apply(cross_entropy_op, {as_real(input), target});
}

}  // namespace plait
