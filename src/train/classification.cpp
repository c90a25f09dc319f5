#include "train/classification.hpp"

#include <algorithm>
#include <cmath>

#include "ops/indexing/checks.hpp"
#include "ops/support.hpp"
#include "plait/losses.hpp"
#include "train/head.hpp"

namespace plait {
namespace {

using Kind = Head::Kind;

/// How far from 1 the sum of an example's probabilities may be, after rounding to bfloat16 or to
/// two decimals.
constexpr double sum_tolerance = 0.02;

constexpr std::string_view regression_advice =
    "For regression, give a `loss` such as mse_loss, and no accuracy";

/// Checks even targets that evaluation has moved to a GPU, since no kernel would catch these
/// errors.
void check_targets(const Tensor& targets, const std::function<void(const Tensor&)>& check) {
  check_elements(targets.node().has_data() ? targets.to(Device()) : targets, check);
}

/// `wanted` must be a string literal, since the check may run later.
void require_targets(const Tensor& targets, std::string_view wanted, bool (*is_valid)(double)) {
  check_targets(targets, [=](const Tensor& values) {
    for (const double value : values.to_vector<double>()) {
      if (!is_valid(value))
        fail("a classifier's targets must be {}, but one is {:.6g}. {}", wanted, value,
             regression_advice);
    }
  });
}

void require_distributions(const Tensor& targets, int axis) {
  check_targets(targets, [around = AroundAxis(targets.shape(), axis)](const Tensor& elements) {
    const std::vector<double> values = elements.to_vector<double>();
    for (std::int64_t line = 0; line < around.lines(); ++line) {
      double total = 0;
      double least = 0;
      for (std::int64_t i = 0; i < around.length; ++i) {
        total += values[around.at(line, i)];
        least = std::min(least, values[around.at(line, i)]);
      }
      if (least == 0 && std::abs(total - 1) <= sum_tolerance) continue;
      fail(
          "targets of the outputs' shape must be the probabilities of {} classes, but those of one "
          "example {} {:.6g}. For several labels at once, give binary cross-entropy as `loss`. {}",
          around.length, least < 0 ? "include" : "add up to", least < 0 ? least : total,
          regression_advice);
    }
  });
}

/// Reshapes the targets to `shape`. Their own shape may have a different rank, but not permuted
/// axes.
Tensor arranged(const Tensor& targets, const Shape& shape, const Tensor& outputs) {
  const bool is_comparable = targets.ndim() == std::ssize(shape);
  if (is_comparable ? targets.shape() != shape : targets.size() != element_count(shape)) {
    fail("the targets {} are neither labels nor probabilities for the outputs {}",
         to_string(targets.shape()), to_string(outputs.shape()));
  }
  return reshape(targets, shape);
}

/// Whether each output is a binary decision of its own.
bool is_binary(const Tensor& outputs, const Head& head, const Tensor& targets) {
  if (head.kind == Kind::softmax || head.kind == Kind::log_softmax) return false;
  const bool has_channel_last = head.kind == Kind::sigmoid && outputs.ndim() > 2 &&
                                outputs.shape(-1) == 1 && targets.size() == outputs.size();
  return outputs.ndim() < 2 || outputs.shape(1) == 1 || has_channel_last;
}

/// Checks the targets of a multi-class model. Returns int64 labels without the class axis, or else
/// probabilities of the outputs' shape.
Tensor class_targets(const Tensor& outputs, int axis, const Tensor& targets) {
  if (targets.shape() == outputs.shape()) {
    require_distributions(targets, axis);
    return as_real(targets);
  }
  Shape shape = outputs.shape();
  shape.erase(shape.begin() + axis);
  const Tensor labels = arranged(targets, shape, outputs);
  if (is_floating(targets.dtype()))
    require_targets(targets, "whole numbers", [](double y) { return y == std::round(y); });
  return astype(labels, DType::int64);
}

Tensor classes_second(const Tensor& x, int axis) {
  std::vector<std::int64_t> order = axes_between(0, x.ndim());
  std::rotate(order.begin() + 1, order.begin() + axis, order.begin() + axis + 1);
  return permute_dims(x, order);
}

[[noreturn]] void refuse_unclear(std::string_view need) {
  fail(
      "{} needs logits, or a model that ends in one sigmoid, or in a softmax or log_softmax over "
      "its classes; this one gives probabilities in another way. Give a `loss` and metrics of your "
      "own, or take the logits in `forward`",
      need);
}

}  // namespace

Tensor default_loss(const Tensor& outputs, const Tensor& targets) {
  const Head head = head_of(outputs);
  if (head.kind == Kind::unclear) refuse_unclear("the default loss");
  const Tensor logits = logits_of(outputs, head);
  if (is_binary(outputs, head, targets)) {
    if (!is_floating(outputs.dtype()))
      fail("the default loss needs a logit, but the model gives {}", to_string(outputs.dtype()));
    const Tensor wanted = arranged(targets, outputs.shape(), outputs);
    // Without a sigmoid, targets between 0 and 1 could just as well be regression targets.
    if (head.kind == Kind::sigmoid) {
      require_targets(targets, "from 0 to 1", [](double y) { return y >= 0 && y <= 1; });
    } else {
      require_targets(targets, "0 or 1 for one logit", [](double y) { return y == 0 || y == 1; });
    }
    return binary_cross_entropy_with_logits(logits, astype(wanted, logits.dtype()));
  }
  if (head.kind == Kind::sigmoid) {
    fail(
        "the model ends in a sigmoid for each of its outputs {}, which has no default loss. For "
        "several labels at once, give binary_cross_entropy as `loss`",
        to_string(outputs.shape()));
  }
  const Tensor wanted = class_targets(outputs, head.axis, targets);
  return cross_entropy(classes_second(logits, head.axis),
                       is_floating(wanted.dtype()) ? classes_second(wanted, head.axis) : wanted);
}

Predictions predictions_of(const Tensor& outputs, const Tensor& targets) {
  const Head head = head_of(outputs);
  const auto labels = [](const Tensor& x) { return reshape(astype(x, DType::int64), -1); };
  if (!is_binary(outputs, head, targets)) {
    const Tensor wanted = class_targets(outputs, head.axis, targets);
    return {labels(argmax(outputs.detach(), head.axis)),
            labels(is_floating(wanted.dtype()) ? argmax(wanted, head.axis) : wanted),
            outputs.shape(head.axis)};
  }
  if (head.kind == Kind::unclear) refuse_unclear("the accuracy of one output");
  Tensor wanted = arranged(targets, outputs.shape(), outputs);
  if (is_floating(targets.dtype())) {
    // A hinge loss labels its classes -1 and 1.
    require_targets(targets, "from 0 to 1", [](double y) { return (y >= 0 && y <= 1) || y == -1; });
    wanted = wanted > 0.5;
  }
  return {labels(logits_of(outputs, head) > 0), labels(wanted), 2};
}

}  // namespace plait
