// Records a Keras model as a plait Dag.
#include "formats/keras/import.hpp"

#include <algorithm>
#include <set>

#include "core/support/names.hpp"
#include "formats/keras/archive.hpp"
#include "formats/keras/layers/families.hpp"
#include "formats/keras/schedule.hpp"

namespace plait::keras {
namespace {

/// An input or an output of the model.
struct Port {
  std::string name;
  const Layer* layer = nullptr;
};

/// A port in a dict is named after its key, and any other after its layer.
void add_ports(const Network& network, const KerasValue& links, const std::string& key,
               std::vector<Port>& ports) {
  if (links.is<KerasValue::Dict>()) {
    for (const auto& [name, item] : links.dict())
      add_ports(network, item, key.empty() ? name : fmt::format("{}_{}", key, name), ports);
  } else if (links.is<KerasValue::List>()) {
    for (const KerasValue& item : links.list()) add_ports(network, item, key, ports);
  } else {
    const Layer* layer = network.steps[links.link().step].layer;
    ports.push_back({key.empty() ? layer->name : key, layer});
  }
}

std::vector<Port> ports_of(const Network& network, const KerasValue& links) {
  std::vector<Port> ports;
  add_ports(network, links, "", ports);
  UniqueNames unique;
  for (Port& port : ports) port.name = unique.take(port.name);
  return ports;
}

std::vector<TensorSpec> input_specs(const Network& network) {
  std::vector<TensorSpec> specs;
  for (const auto& [name, layer] : ports_of(network, network.inputs)) {
    const KerasValue& config = layer->config;
    const KerasValue shape = config[config["batch_shape"] ? "batch_shape" : "batch_input_shape"];
    if (!shape.given()) {
      fail("the input \"{}\" has no shape. Start the model with keras.Input(), and save it again.",
           name);
    }
    specs.push_back({name, shape.shape(), input_dtype(*layer).value_or(DType::float32)});
  }
  return specs;
}

void add_users(const Layer& layer, std::set<const Layer*>& users) {
  if (!users.insert(&layer).second) return;
  for (const Layer::Part& part : layer.parts) add_users(*part.layer, users);
}

class Importer {
 public:
  Importer(Bytes bytes, const LoadOptions& options)
      : options_(options),
        archive_(bytes),
        layers_(read_layers(archive_.model(), archive_.dialect())),
        model_(layers_.front()) {
    if (model_.network) return;
    fail(
        "it is a subclassed model, {}, whose layers are joined by Python code that the file does "
        "not hold. Make a functional model of it, and save that:\n"
        "  inputs = keras.Input(shape)\n"
        "  keras.Model(inputs, model.call(inputs)).save(path)",
        model_.kind);
  }

  ModelDefinition run(const std::string& file) && {
    Tensors placeholders;
    // Not a List: compilers disagree on whether braces around one copy it or nest it.
    const KerasValue inputs = declare_inputs(placeholders);
    const Schedule schedule({&model_, KerasValue::List{inputs}, KerasValue::Dict()});
    const KerasValue::List ends = declare_outputs(schedule);
    const std::vector<const LayerCall*> steps = schedule.steps_for(ends);
    require_support(steps);
    load_weights(model_, archive_);

    Trace trace(Trace::Mode::deferred);
    Tensors outputs;
    for (const KerasValue& result : schedule.run(ends, file).leaves()) {
      TensorSpec& spec = definition_.outputs[outputs.size()];
      const Type& type = outputs.emplace_back(result.tensor()).node().type;
      if (type.ranked) spec.shape = type.shape;
      spec.dtype = type.dtype;
    }
    definition_.graph = trace.finish(placeholders, outputs);
    std::set<const Layer*> users;
    for (const LayerCall* step : steps) add_users(*step->layer, users);
    register_weights(users);
    prepare_training(users);
    definition_.adapts_inputs = true;
    return std::move(definition_);
  }

 private:
  /// The arguments of the model's call. An input that the options leave out is None.
  KerasValue::List declare_inputs(Tensors& placeholders) {
    const std::vector<TensorSpec> all = input_specs(*model_.network);
    std::vector<std::string> names(all.size());
    std::ranges::transform(all, names.begin(), &TensorSpec::name);
    require_inputs("inputs", options_.inputs, names);
    const auto position = [&](const std::string& name) {
      return std::ranges::find(names, name) - names.begin();
    };
    for (const std::string& name : options_.inputs.empty() ? names : options_.inputs)
      definition_.inputs.push_back(all[position(name)]);
    definition_.inputs = pinned(definition_.inputs, options_.shapes);

    KerasValue::List arguments(all.size());
    for (const TensorSpec& spec : definition_.inputs) {
      KerasValue& argument = arguments[position(spec.name)];
      if (argument.given()) fail("input \"{}\" is listed twice", spec.name);
      argument = placeholders.emplace_back(placeholder_for(spec));
    }
    return arguments;
  }

  KerasValue::List declare_outputs(const Schedule& schedule) {
    const std::vector<Port> ports = ports_of(*model_.network, model_.network->outputs);
    const KerasValue::List own = schedule.outputs().leaves();
    std::vector<std::string> names = options_.outputs;
    if (names.empty()) std::ranges::transform(ports, back_inserter(names), &Port::name);
    if (names.empty()) fail("the model has no outputs");

    KerasValue::List ends;
    for (const std::string& name : names) {
      const auto port = std::ranges::find(ports, name, &Port::name);
      ends.push_back(port != ports.end() ? own[port - ports.begin()] : schedule.output_of(name));
      definition_.outputs.push_back({name, std::nullopt});
    }
    return ends;
  }

  void prepare_training(const std::set<const Layer*>& users) {
    for (const Layer& layer : layers_) {
      // No output depends on the layer that represents a term of add_loss().
      if (!users.contains(&layer) && !layer.network && layer.kind != "AddLoss") continue;
      set_up_training(layer);
      for (const std::string& feature : layer.unsupported_in_training)
        definition_.unsupported_in_training.push_back(
            fmt::format("{}, in layer \"{}\"", feature, layer.path));
    }
  }

  void register_weights(const std::set<const Layer*>& users) {
    std::set<std::string> names;
    for (const Layer& layer : layers_) {
      if (!users.contains(&layer)) continue;
      Weights all = layer.weights;
      all.insert(all.end(), layer.states.begin(), layer.states.end());
      for (const Weight& weight : all) {
        std::string name = fmt::format("{}/{}", layer.path, weight.name);
        // The sublayers of a layer may have equal names.
        while (!names.insert(name).second) name += '_';
        (weight.is_parameter ? definition_.parameters : definition_.buffers)
            .emplace_back(name, weight.variable);
      }
    }
  }

  const LoadOptions& options_;
  Archive archive_;
  std::deque<Layer> layers_;
  Layer& model_;
  ModelDefinition definition_;
};

}  // namespace

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  return Importer(bytes, options).run(path.filename().string());
}

}  // namespace plait::keras
