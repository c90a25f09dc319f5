// plait convert: saves a model in the format given by the output file's suffix.
#include "classes.hpp"
#include "commands.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

void store_labels(Model& model, const Arguments& arguments) {
  const Labels labels = labels_for(model, arguments);
  // With several outputs, it is unclear which one the labels belong to, so they are not checked.
  if (const auto classes = class_count(model.outputs().front());
      classes && model.outputs().size() == 1) {
    check_labels(labels, *classes, arguments);
  }
  model.set_labels(labels);
}

}  // namespace

void convert(const Arguments& arguments) {
  set_device("cpu");
  Model model = load_model(arguments);
  if (!arguments.labels.empty()) store_labels(model, arguments);
  if (arguments.image != ImageArguments()) store_preprocessing(model, arguments);
  model.save(arguments.output, {.shapes = common_shapes(model, arguments)});

  Report report;
  report["model"] = arguments.model;
  report["output"] = arguments.output;
  report.add_section(fmt::format("Saved {} to {}", arguments.model, arguments.output), {});
  report.print(arguments);
}

}  // namespace plait::cli
