// plait quantize: saves a model with int8 or int4 weights, and reports the error.
#include <filesystem>
#include <sstream>

#include "commands.hpp"
#include "plait/quantizer.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

void add_calibration(Model& model, const Arguments& arguments, QuantizeModelOptions& options) {
  std::error_code unseen;
  if (arguments.inputs.size() == 1 && std::filesystem::is_directory(arguments.inputs[0], unseen)) {
    store_preprocessing(model, arguments);
    options.calibration_folder = arguments.inputs[0];
  } else if (!arguments.inputs.empty() || arguments.image != ImageArguments()) {
    options.calibration = {values_of(read_inputs(model, arguments), model)};
  }
}

Json to_json(const QuantizationReport::Layer& layer) {
  return {{"name", layer.name},
          {"kind", layer.kind},
          {"weights", to_string(layer.weights)},
          {"has_8_bit_input", layer.has_8_bit_input},
          {"error", layer.error},
          {"output_error", layer.output_error ? Json(*layer.output_error) : Json()}};
}

}  // namespace

void quantize_file(const Arguments& arguments) {
  if (suffix_of(arguments.output) != ".onnx")
    fail("a quantised model is saved as ONNX, so {} must end in .onnx", arguments.output);
  Model model = load_model(arguments);
  QuantizeModelOptions options{.weights = arguments.weights.value_or(DType::int8),
                               .exclude = arguments.exclude};
  options.tolerance = arguments.tolerance.value_or(options.tolerance);
  add_calibration(model, arguments, options);
  const Model quantized = quantize_model(model, options);
  quantized.save(arguments.output, {.shapes = common_shapes(model, arguments)});

  const QuantizationReport& done = quantization_report(quantized);
  Report report;
  report["model"] = arguments.model;
  report["output"] = arguments.output;
  report["error"] = done.error ? Json(*done.error) : Json();
  report["original_bytes"] = done.original_bytes;
  report["bytes"] = done.bytes;
  report["other_bytes"] = done.other_bytes;
  for (const QuantizationReport::Layer& layer : done.layers)
    report["layers"].push_back(to_json(layer));
  std::vector<Row> lines;
  std::istringstream table(done.table());
  for (std::string line; std::getline(table, line);) lines.push_back({line});
  report.add_section("", lines);
  report.add_section(fmt::format("Saved {} to {}", arguments.model, arguments.output), {});
  report.print(arguments);
}

}  // namespace plait::cli
