// The default loss, accuracy and confusion matrices. They interpret outputs and targets alike.
#include "train/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/indexing/checks.hpp"
#include "ops/support.hpp"
#include "plait/losses.hpp"
#include "train/head.hpp"
#include "train/scoring.hpp"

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
Tensor reshape_targets(const Tensor& targets, const Shape& shape, const Tensor& outputs) {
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
  const Tensor labels = reshape_targets(targets, shape, outputs);
  if (is_floating(targets.dtype()))
    require_targets(targets, "whole numbers", [](double y) { return y == std::round(y); });
  return astype(labels, DType::int64);
}

Tensor class_axis_second(const Tensor& x, int axis) {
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

/// Predicted and true labels, as int64 vectors.
struct Predictions {
  Tensor predicted;
  Tensor expected;
  std::int64_t classes;
};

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
  Tensor wanted = reshape_targets(targets, outputs.shape(), outputs);
  if (is_floating(targets.dtype())) {
    // A hinge loss labels its classes -1 and 1.
    require_targets(targets, "from 0 to 1", [](double y) { return (y >= 0 && y <= 1) || y == -1; });
    wanted = wanted > 0.5;
  }
  return {labels(logits_of(outputs, head) > 0), labels(wanted), 2};
}

thread_local AccuracyScope* accuracy_scope = nullptr;

const std::int64_t default_ignore_index = CrossEntropyOptions().ignore_index;

std::string percent(std::int64_t part, std::int64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace

Tensor default_loss(const Tensor& outputs, const Tensor& targets) {
  const Head head = head_of(outputs);
  if (head.kind == Kind::unclear) refuse_unclear("the default loss");
  const Tensor logits = logits_of(outputs, head);
  if (is_binary(outputs, head, targets)) {
    if (!is_floating(outputs.dtype()))
      fail("the default loss needs a logit, but the model gives {}", to_string(outputs.dtype()));
    const Tensor wanted = reshape_targets(targets, outputs.shape(), outputs);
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
  return cross_entropy(class_axis_second(logits, head.axis),
                       is_floating(wanted.dtype()) ? class_axis_second(wanted, head.axis) : wanted);
}

AccuracyScope::AccuracyScope(std::optional<std::int64_t> label)
    : ignored(label), outer_(std::exchange(accuracy_scope, this)) {}

AccuracyScope::~AccuracyScope() { accuracy_scope = outer_; }

Tensor accuracy(const Tensor& outputs, const Tensor& targets) {
  AccuracyScope* const scope = accuracy_scope;
  const std::int64_t ignored =
      scope != nullptr ? scope->ignored.value_or(default_ignore_index) : default_ignore_index;
  const Predictions predictions = predictions_of(outputs, targets.to(outputs.device()));
  const Tensor counts = predictions.expected != ignored;
  const Tensor count = sum(astype(counts, DType::float32));
  if (scope != nullptr && scope->trace == Trace::current()) scope->count = count;
  return sum(astype(logical_and(counts, predictions.predicted == predictions.expected),
                    DType::float32)) /
         count;
}

Tensor confusion_matrix(nn::Module& model, const Dataset& dataset,
                        const ConfusionMatrixOptions& options) {
  const EvaluateOptions pass{
      .batch_size = options.batch_size, .forward = options.forward, .on_batch = options.on_batch};
  std::int64_t classes = 0;
  std::vector<std::int64_t> counts;
  for_each_prediction(model, dataset, pass, [&](const Tensor& outputs, const Tensor& targets) {
    const Predictions predictions = predictions_of(outputs, targets.to(Device()));
    if (counts.empty()) classes = predictions.classes;
    if (predictions.classes != classes)
      fail("confusion_matrix: the model gave {} classes, and then {}", classes,
           predictions.classes);
    counts.resize(classes * classes);
    require_labels("confusion_matrix", predictions.expected, classes, default_ignore_index);
    const auto expected = predictions.expected.to_vector<std::int64_t>();
    const auto predicted = predictions.predicted.to_vector<std::int64_t>();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (expected[i] != default_ignore_index) ++counts[(expected[i] * classes) + predicted[i]];
    }
  });
  return tensor(counts, {classes, classes}, {.device = Device()});
}

std::string format_confusion_matrix(const Tensor& matrix, const std::vector<std::string>& classes) {
  if (matrix.ndim() != 2 || matrix.shape(0) != matrix.shape(1) || !is_integer(matrix.dtype())) {
    fail("a confusion matrix is a square of integers, not {} {}", to_string(matrix.dtype()),
         to_string(matrix.shape()));
  }
  const std::size_t size = matrix.shape(0);
  if (!classes.empty() && classes.size() != size)
    fail("a confusion matrix of {} classes cannot take {} names", size, classes.size());
  const auto counts = matrix.to_vector<std::int64_t>();
  const auto row_sums = sum(matrix, 1).to_vector<std::int64_t>();
  const auto column_sums = sum(matrix, 0).to_vector<std::int64_t>();

  std::vector<std::vector<std::string>> rows(size + 2);
  rows.front().emplace_back("true \\ predicted");
  rows.back().emplace_back("precision");
  for (std::size_t i = 0; i < size; ++i) {
    rows.front().push_back(std::to_string(i));
    rows.back().push_back(percent(counts[i * size + i], column_sums[i]));
    std::vector<std::string>& row = rows[i + 1];
    row.push_back(classes.empty() ? std::to_string(i) : fmt::format("{} {}", i, classes[i]));
    for (std::size_t j = 0; j < size; ++j) row.push_back(std::to_string(counts[i * size + j]));
    row.push_back(percent(counts[i * size + i], row_sums[i]));
  }
  rows.front().emplace_back("recall");

  std::vector<std::size_t> widths(size + 2);
  for (const auto& row : rows) {
    for (std::size_t j = 0; j < row.size(); ++j) widths[j] = std::max(widths[j], row[j].size());
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back(fmt::format("{:<{}}", row[0], widths[0]));
    for (std::size_t j = 1; j < row.size(); ++j) line += fmt::format("  {:>{}}", row[j], widths[j]);
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace plait
