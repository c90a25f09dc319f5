// Accuracy and confusion matrices.
#include "train/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/support/fail.hpp"
#include "ops/indexing/checks.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/losses.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"
#include "train/classification.hpp"
#include "train/scoring.hpp"

namespace plait {
namespace {

thread_local AccuracyScope* accuracy_scope = nullptr;

const std::int64_t usually_ignored = CrossEntropyOptions().ignore_index;

std::string percent(std::int64_t part, std::int64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace

AccuracyScope::AccuracyScope(std::optional<std::int64_t> label)
    : ignored(label), outer_(std::exchange(accuracy_scope, this)) {}

AccuracyScope::~AccuracyScope() { accuracy_scope = outer_; }

Tensor accuracy(const Tensor& outputs, const Tensor& targets) {
  AccuracyScope* const scope = accuracy_scope;
  const std::int64_t ignored =
      scope != nullptr ? scope->ignored.value_or(usually_ignored) : usually_ignored;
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
    require_labels("confusion_matrix", predictions.expected, classes, usually_ignored);
    const auto expected = predictions.expected.to_vector<std::int64_t>();
    const auto predicted = predictions.predicted.to_vector<std::int64_t>();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (expected[i] != usually_ignored) ++counts[(expected[i] * classes) + predicted[i]];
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
