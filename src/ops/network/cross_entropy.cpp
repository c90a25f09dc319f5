// Losses over classes. Their inputs are (scores, target, [weight]), and the classes lie along axis
// 1 of the scores, or along the only one.
#include <algorithm>

#include "ops/indexing/checks.hpp"
#include "ops/network/losses.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// This attribute is present only if the host checks the labels before each run.
constexpr std::string_view checked_labels = "checked_labels";

int class_axis(const Tensor& scores) { return scores.ndim() > 1 ? 1 : 0; }

Shape loss_shape(const Call& call) {
  const Tensor& scores = call.input(0);
  if (scores.ndim() == 0) fail("the input must be [batch, classes, ...], not []");
  const std::int64_t classes = scores.shape(class_axis(scores));
  Shape samples = scores.shape();
  samples.erase(samples.begin() + class_axis(scores));
  const DType dtype = call.input(1).dtype();
  if (!std::ranges::equal(is_integer(dtype) ? samples : scores.shape(), call.shape(1), sizes_fit)) {
    fail(
        "an input of {} needs class indices of {}, or probabilities of its own shape, but the "
        "target is {} {}",
        to_string(scores.shape()), to_string(samples), to_string(dtype), to_string(call.shape(1)));
  }
  if (call.inputs().size() > 2 && !std::ranges::equal(call.shape(2), Shape{classes}, sizes_fit))
    fail("there are {} classes, but the weight is {}", classes, to_string(call.shape(2)));
  return call.attr<Reduction>("reduction") == Reduction::none ? samples : Shape{};
}

/// A call's operands, shaped to broadcast against its scores.
struct Operands {
  explicit Operands(const Call& call)
      : scores(widened(call.input(0))),
        axis(class_axis(scores)),
        smoothing(call.attr<double>("label_smoothing")),
        reduction(call.attr<Reduction>("reduction")) {
    if (call.inputs().size() > 2)
      weight = per_channel(astype(call.input(2), scores.dtype()), std::max(scores.ndim(), 2));
  }

  [[nodiscard]] Tensor weighted(const Tensor& x) const { return weight.defined() ? x * weight : x; }
  /// Label smoothing: blends the value for the target class with a value for every class.
  [[nodiscard]] Tensor smoothed(const Tensor& own, const Tensor& each) const {
    return own * (1 - smoothing) + each * (smoothing / static_cast<double>(scores.shape(axis)));
  }

  Tensor scores;
  int axis;
  double smoothing;
  Reduction reduction;
  Tensor weight;
};

/// Operands, for a target that holds class indices.
struct Labelled : Operands {
  explicit Labelled(const Call& call) : Operands(call) {
    const Tensor given = expand_dims(call.input(1), axis);
    is_counted = given != call.attr<std::int64_t>("ignore_index");
    labels = where(is_counted, given, 0);
    if (!call.has(checked_labels)) labels = checked_indices(labels, scores.shape(axis));
    sample_weights = weight.defined() ? where(is_counted, take(flatten(weight), labels), 0)
                                      : astype(is_counted, scores.dtype());
  }

  /// Whether a sample's label is not the ignored one.
  Tensor is_counted;
  Tensor labels;
  /// The weight of each sample. It is zero for an ignored label.
  Tensor sample_weights;
};

Tensor negative_likelihood(const Call& call, const Labelled& in, const Tensor& logarithms) {
  Tensor losses = widened(take_along_axis(logarithms, in.labels, in.axis));
  if (in.weight.defined()) losses = losses * in.sample_weights;
  if (in.smoothing > 0)
    losses = in.smoothed(losses, sum(in.weighted(widened(logarithms)), in.axis, keepdims));
  losses = where(in.is_counted, -losses, 0);
  if (in.reduction != Reduction::none) losses = sum(losses, {}, keepdims);
  if (in.reduction == Reduction::mean) losses = losses / sum(in.sample_weights, {}, keepdims);
  losses = in.reduction == Reduction::none ? squeeze(losses, in.axis) : reshape(losses, Shape{});
  return astype(losses, call.output().dtype());
}

/// The loss is -Σ wanted · log softmax, so its gradient is softmax · Σ wanted - wanted.
Tensors cross_entropy_gradient(const Call& call, const Tensor& dy) {
  const Labelled in(call);
  Tensor wanted = where(positions_along(in.scores, in.axis) == in.labels, in.sample_weights, 0);
  Tensor total = in.sample_weights;
  if (in.smoothing > 0) {
    wanted = in.smoothed(wanted, in.weighted(scalar_tensor(1, in.scores.dtype())));
    total = sum(wanted, in.axis, keepdims);
  }
  Tensor factor = widened(in.reduction == Reduction::none ? expand_dims(dy, in.axis) : dy);
  if (in.reduction == Reduction::mean) factor = factor / sum(in.sample_weights, {}, keepdims);
  Tensors gradients(call.inputs().size());
  gradients[0] = where(in.is_counted, (softmax(in.scores, in.axis) * total - wanted) * factor, 0);
  return gradients;
}

const Op nll_loss_op{
    .name = "nll_loss",
    .shape = loss_shape,
    .decompose =
        [](const Call& call) {
          const Labelled in(call);
          return negative_likelihood(call, in, call.input(0));
        },
};

const Op cross_entropy_op{
    .name = "cross_entropy",
    .shape = loss_shape,
    .decompose =
        [](const Call& call) {
          const Labelled in(call);
          return negative_likelihood(call, in, log_softmax(in.scores, in.axis));
        },
    .gradient = cross_entropy_gradient,
};

/// The target holds probabilities.
const Op dense_cross_entropy_op{
    .name = "cross_entropy",
    .shape = loss_shape,
    .decompose =
        [](const Call& call) {
          const Operands in(call);
          Tensor wanted = astype(call.input(1), in.scores.dtype());
          if (in.smoothing > 0) wanted = in.smoothed(wanted, scalar_tensor(1, wanted.dtype()));
          const Tensor losses =
              -sum(in.weighted(wanted) * log_softmax(in.scores, in.axis), in.axis);
          return astype(reduced(losses, in.reduction), call.output().dtype());
        },
};

Tensor class_loss(const Op& op, const Tensor& input, const Tensor& target,
                  const CrossEntropyOptions& options) {
  Tensors inputs{as_real(input), target};
  Attributes attributes{{"ignore_index", options.ignore_index},
                        {"reduction", options.reduction},
                        {"label_smoothing", options.label_smoothing}};
  if (is_integer(target.dtype())) {
    if (!input.node().type.shape.empty() &&
        require_labels(op.name, target, input.shape(class_axis(input)), options.ignore_index))
      attributes.emplace_back(checked_labels, true);
    inputs[1] = astype(target, DType::int64);
  }
  if (options.weight.defined()) inputs.push_back(options.weight.detach());
  return apply(op, std::move(inputs), std::move(attributes));
}

bool is_labelled(const Tensor& x) {
  return x.node().op == &cross_entropy_op || x.node().op == &nll_loss_op;
}

}  // namespace

std::optional<Reduction> reduction_of(const Tensor& x) {
  if (x.node().op == &loss_sum_op) return Reduction::sum;
  if (!is_labelled(x) && x.node().op != &dense_cross_entropy_op) return {};
  return Call(x).attr<Reduction>("reduction");
}

std::optional<std::int64_t> ignored_label(const Tensor& x) {
  return is_labelled(x) ? std::optional(Call(x).attr<std::int64_t>("ignore_index")) : std::nullopt;
}

Tensor weight_of_labels(const Tensor& x) {
  if (!is_labelled(x) || reduction_of(x) != Reduction::mean) return {};
  return sum(Labelled(Call(x)).sample_weights);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options) {
  if (!is_integer(target.dtype()))
    fail("nll_loss: the target must hold class indices, not {}", to_string(target.dtype()));
  return class_loss(nll_loss_op, input, target,
                    {options.weight, options.ignore_index, options.reduction});
}

Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const CrossEntropyOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
    fail("cross_entropy: label_smoothing must be from 0 to 1, not {}", options.label_smoothing);
  if (!is_integer(target.dtype()) && options.ignore_index >= 0)
    fail("cross_entropy: ignore_index is for class indices, but the target holds probabilities");
  return class_loss(is_integer(target.dtype()) ? cross_entropy_op : dense_cross_entropy_op, input,
                    target, options);
}

}  // namespace plait
