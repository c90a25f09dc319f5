// The scores of past epochs, and the callbacks that use them. The callbacks keep no state of their
// own, so a resumed run makes the same decisions as an uninterrupted one.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/support/fail.hpp"
#include "core/support/names.hpp"
#include "core/support/output_file.hpp"
#include "plait/fit.hpp"
#include "train/checkpoint.hpp"

namespace plait {
namespace {

/// RFC 4180. An apostrophe keeps a spreadsheet from running a name as a formula.
std::string csv_field(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text = "'" + text;
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

/// NaN is never an improvement.
std::int64_t epochs_since_best(const History& history, const EarlyStoppingOptions& options) {
  const double sign = options.maximize.value_or(options.monitor.ends_with("accuracy")) ? -1 : 1;
  double best = std::numeric_limits<double>::infinity();
  std::int64_t since = 0;
  for (const double score : history[options.monitor]) {
    ++since;
    if (sign * score < best - options.min_delta) {
      best = sign * score;
      since = 0;
    }
  }
  return since;
}

}  // namespace

std::int64_t History::epochs() const {
  return columns.empty() ? 0 : std::ssize(columns.begin()->second);
}

const std::vector<double>& History::operator[](std::string_view name) const {
  const auto found = columns.find(name);
  if (found != columns.end()) return found->second;
  fail("the history has no \"{}\"; it has [{}]", name,
       join_strings(columns, [](const auto& column) { return column.first; }));
}

void History::append(const Scores& scores) {
  const std::int64_t row = epochs();
  for (const auto& [name, score] : scores) columns.try_emplace(name);
  for (auto& [name, column] : columns) column.resize(row + 1, std::nan(""));
  for (const auto& [name, score] : scores) columns[name][row] = score;
}

void History::save_csv(const std::filesystem::path& path) const {
  std::string text = "epoch";
  for (const auto& [name, column] : columns) {
    if (std::ssize(column) != epochs())
      fail("the history has {} epochs, but {} of \"{}\"", epochs(), column.size(), name);
    text.append(",").append(csv_field(name));
  }
  for (std::int64_t row = 0; row < epochs(); ++row) {
    text += fmt::format("\n{}", row + 1);
    for (const auto& [name, column] : columns) text += fmt::format(",{}", column[row]);
  }
  text += '\n';
  // Excel reads a file as UTF-8 only if it opens with a byte order mark.
  if (std::ranges::any_of(text, [](unsigned char c) { return c > 127; }))
    text = "\xef\xbb\xbf" + text;
  replace_file(path, as_bytes(text));
}

Callback early_stopping(const EarlyStoppingOptions& options) {
  if (options.patience < 1 || !(options.min_delta >= 0)) {
    fail("early_stopping: patience must be at least 1 and min_delta at least 0, not {} and {}",
         options.patience, options.min_delta);
  }
  const std::string best = "best." + options.monitor + ".";
  const auto decide = [=](Progress& progress) {
    if (epochs_since_best(progress.history, options) >= options.patience) progress.stop = true;
  };
  return {
      // A run that stopped early stays stopped when it is resumed.
      .on_epoch_begin = decide,
      .on_epoch_end =
          [=](Progress& progress) {
            decide(progress);
            if (epochs_since_best(progress.history, options) == 0 && options.restore_best_weights)
              put_section(progress.state, best, progress.model->state_dict());
          },
      .on_end =
          [=](Progress& progress) {
            const TensorMap weights = get_section(progress.state, best);
            if (options.restore_best_weights && !weights.empty())
              progress.model->load_state_dict(weights);
          },
  };
}

Callback csv_logger(const std::filesystem::path& path) {
  const auto save = [path](const Progress& progress) {
    if (progress.rank == 0) progress.history.save_csv(path);
  };
  // Saving at the start of an epoch detects an unwritable path before any training.
  return {.on_epoch_begin = save, .on_epoch_end = save};
}

}  // namespace plait
