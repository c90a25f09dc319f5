// plait run: calls a model once on the given files, and prints its outputs or their top classes.
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "classes.hpp"
#include "commands.hpp"
#include "plait/plait.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

/// How far from 1 the sum of a softmax may be, after bfloat16 has rounded it.
constexpr double probability_slack = 0.01;

/// Some models end in a softmax, and a second one would flatten their scores.
Tensor probabilities(const Tensor& scores) {
  const bool normalised = min(scores).item<double>() >= 0 &&
                          max(abs(sum(scores, 1) - 1)).item<double>() <= probability_slack;
  return normalised ? scores : softmax(scores);
}

/// Returns the top classes of each item in the batch, and appends them to `rows`.
Json rank_classes(const Tensor& output, std::int64_t classes, const Labels& labels, int top,
                  std::vector<Row>& rows) {
  const std::int64_t count = std::min<std::int64_t>(top, classes);
  const Tensor scores = output.astype(DType::float32).reshape(Shape{-1, classes});
  // Ranking the scores keeps their order where the probabilities have underflowed to 0.
  const Tensor order = topk(scores, count).indices;
  const auto indices = order.to_vector<std::int64_t>();
  const auto chances = take_along_axis(probabilities(scores), order).to_vector<double>();
  Json batch = Json::array();
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (i % count == 0) batch.push_back(Json::array());
    if (i % count == 0 && i > 0) rows.emplace_back();
    Json& item =
        batch.back().emplace_back(Json{{"index", indices[i]}, {"probability", chances[i]}});
    Row& row = rows.emplace_back(
        Row{fmt::format("{:5.1f}%", 100 * chances[i]), std::to_string(indices[i])});
    if (!labels.empty()) item["label"] = row.emplace_back(labels[indices[i]]);
  }
  return batch;
}

Json flat_values(const Tensor& output) {
  if (is_floating(unpacked_dtype(output.dtype()))) return output.to_vector<double>();
  if (is_unsigned(output.dtype())) return output.to_vector<std::uint64_t>();
  return output.to_vector<std::int64_t>();
}

std::vector<Row> value_rows(const Tensor& output) {
  std::vector<Row> rows;
  std::istringstream text(to_string(output));
  for (std::string line; std::getline(text, line);) rows.push_back({line});
  return rows;
}

/// Rejects --labels or --top if they apply to no output, so that the mistake is not hidden.
void check_classes(const nn::NamedTensors& outputs, const Labels& labels,
                   const Arguments& arguments) {
  if (arguments.labels.empty() && !arguments.top) return;
  std::optional<std::int64_t> classes;
  for (const auto& [name, output] : outputs) {
    const std::optional<std::int64_t> count = class_count(spec_of(name, output));
    if (count == std::ssize(labels)) return;
    if (count) classes = count;
  }
  if (!classes) fail("--labels and --top need an output of [batch, classes], and there is none");
  check_labels(labels, *classes, arguments);
}

/// Called before the model runs, so that a bad output name fails early.
void check_destination(const Model& model, const Arguments& arguments) {
  const std::string suffix = suffix_of(arguments.output);
  if (suffix != ".npy" && suffix != ".npz" && suffix != ".safetensors") {
    fail("cannot write {}: its name must end in .npz, .npy or .safetensors", arguments.output);
  }
  if (suffix == ".npy" && model.outputs().size() != 1) {
    fail("cannot write {}: .npy holds one array, but the model has {} outputs; use .npz",
         arguments.output, model.outputs().size());
  }
  if (suffix == ".npy" && (model.outputs()[0].is_sequence || model.outputs()[0].is_optional)) {
    fail(
        "cannot write {}: .npy holds one array, but the model gives a sequence or an optional; use "
        ".npz",
        arguments.output);
  }
}

/// Flattens sequences into one output per item, and drops empty optionals.
nn::NamedTensors outputs_of(const Model& model, const Tensors& values) {
  nn::NamedTensors outputs;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string& name = model.outputs()[i].name;
    if (!values[i].defined()) continue;
    if (!is_sequence(values[i])) {
      outputs.emplace_back(name, values[i]);
      continue;
    }
    for (int k = 0; const Tensor& item : items_of(values[i]))
      outputs.emplace_back(fmt::format("{}.{}", name, k++), item);
  }
  return outputs;
}

void save_outputs(const nn::NamedTensors& outputs, const std::string& file) {
  const TensorMap named(outputs.begin(), outputs.end());
  const std::string suffix = suffix_of(file);
  if (suffix == ".npy") save_npy(file, outputs.front().second);
  if (suffix == ".npz") save_npz(file, named);
  if (suffix == ".safetensors") save_safetensors(file, named);
}

}  // namespace

void run(const Arguments& arguments) {
  const Model model = load_model(arguments);
  const Labels labels = labels_for(model, arguments);
  const bool saves = !arguments.output.empty();
  if (saves) check_destination(model, arguments);
  const Inputs inputs = read_inputs(model, arguments);
  const nn::NamedTensors outputs = outputs_of(model, model.call(values_of(inputs, model)));
  check_classes(outputs, labels, arguments);
  if (saves) save_outputs(outputs, arguments.output);

  Report report(model, arguments);
  report.add_inputs(inputs);
  for (const auto& [name, value] : outputs) {
    const Tensor output = value.detach().to(Device());
    const TensorSpec spec = spec_of(name, output);
    Json& item = report["outputs"].emplace_back(to_json(spec));
    std::vector<Row> rows;
    const std::int64_t classes = class_count(spec).value_or(0);
    // A single score is not ranked: its softmax would always be 100%.
    if (classes > 1 &&
        (labels.empty() ? arguments.top || has_image(inputs) : classes == std::ssize(labels))) {
      item["top"] =
          rank_classes(output, classes, labels, arguments.top.value_or(default_top), rows);
    } else if (!saves) {
      rows = value_rows(output);
    }
    if (arguments.json && !saves) item["values"] = flat_values(output);
    report.add_section(fmt::format("Output {}", fmt::join(to_row(spec), " ")), rows);
  }
  if (saves) report.add_section("Saved to " + arguments.output, {});
  report.print(arguments);
}

}  // namespace plait::cli
