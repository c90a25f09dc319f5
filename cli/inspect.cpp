// plait inspect: shows a model's inputs, outputs, layers and compiled Plan. A model that plait
// cannot run fails to load, with an error that lists every unsupported feature.
#include <algorithm>

#include "commands.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

Json add_specs(Report& report, const std::string& heading, const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  std::vector<Row> rows;
  for (const TensorSpec& spec : specs) {
    list.push_back(to_json(spec));
    rows.push_back(to_row(spec));
  }
  report.add_section(heading, rows);
  return list;
}

void add_layers(Report& report, const std::vector<LayerInfo>& layers) {
  report["layers"] = Json::array();
  std::vector<Row> rows{{"op", "dtype", "shape", "parameters", "FLOPs", "memory", "name"}};
  std::int64_t flops = 0;
  for (const LayerInfo& layer : layers) {
    report["layers"].push_back(to_json(layer));
    rows.push_back({layer.op, std::string(to_string(layer.dtype)), to_string(layer.shape),
                    std::to_string(layer.parameters), std::to_string(layer.flops),
                    format_bytes(layer.bytes), layer.name});
    flops += layer.flops;
  }
  report.add_section(fmt::format("Layers ({})", layers.size()), rows);
  report["flops"] = flops;
  report.add_section(fmt::format("FLOPs: {}", flops), {});
}

void add_plan(Report& report, const PlanInfo& plan) {
  report["launches"] = Json::array();
  std::vector<Row> rows;
  for (const LaunchInfo& launch : plan.launches) {
    report["launches"].push_back(
        {{"name", launch.name}, {"node", launch.origin}, {"shape", launch.shape}});
    rows.push_back({launch.name, to_string(launch.shape), launch.origin});
  }
  report.add_section(fmt::format("Launches ({})", rows.size()), rows);
  report["memory_bytes"] = {{"weights", plan.weight_bytes}, {"arena", plan.arena_bytes}};
  report.add_section("Memory", {{"weights", format_bytes(plan.weight_bytes)},
                                {"arena", format_bytes(plan.arena_bytes)}});
}

}  // namespace

void inspect(const Arguments& arguments) {
  const Model model = load_model(arguments);
  if (arguments.ir) {
    const std::string ir = model.ir(common_shapes(model, arguments));
    fmt::print("{}", arguments.json ? dump({{"model", arguments.model}, {"ir", ir}}) : ir);
    return;
  }
  Report report(model, arguments);
  report["inputs"] = add_specs(report, "Inputs", model.inputs());
  report["outputs"] = add_specs(report, "Outputs", model.outputs());

  std::int64_t parameters = 0;
  for (const Tensor& parameter : model.parameters()) parameters += parameter.size();
  report["parameters"] = parameters;
  report.add_section(fmt::format("Parameters: {}", parameters), {});

  const auto dynamic = std::ranges::find_if(
      model.inputs(), [&](const TensorSpec& spec) { return !shape_for(spec, arguments); });
  if (dynamic == model.inputs().end()) {
    const Tensors inputs = values_of(read_or_draw_inputs(model, arguments), model);
    add_layers(report, model.layers(inputs));
    add_plan(report, model.explain(inputs));
  } else {
    report.add_section(fmt::format("Layers, launches and memory depend on the sizes that are "
                                   "unknown: give them as --shape {}=AxB..., or with no name for "
                                   "all inputs",
                                   dynamic->name),
                       {});
  }
  report.print(arguments);
}

}  // namespace plait::cli
