#include "formats/keras/layer.hpp"

#include <algorithm>

#include "formats/keras/rule.hpp"

namespace plait::keras {
namespace {

std::string after_last(const std::string& text, char mark) {
  return text.substr(text.rfind(mark) + 1);
}

/// Sets the kind and the built-in rule of a layer that is not a model.
void identify(Layer& layer, const KerasValue& entry) {
  const KerasValue config = layer.config;
  if (layer.kind == "TFOpLambda" || layer.kind == "SlicingOpLambda") {
    layer.kind = "tf." + config["function"].text();
    layer.config = KerasValue::Dict();
  } else if (layer.kind == "InstanceMethod" || layer.kind == "InstanceProperty") {
    layer.kind = "tf.Tensor." + config["attr_name"].text();
  } else if (layer.kind == "TensorFlowOpLayer") {
    layer.kind = "tf.raw_ops." + config["node_def"]["op"].text();
    // Each attribute is a dict of one entry, whose key is its type.
    KerasValue::Dict attributes;
    if (config["node_def"]["attr"]) attributes = config["node_def"]["attr"].dict();
    for (auto& [name, typed] : attributes)
      typed = typed ? typed.dict().begin()->second : KerasValue();
    layer.config = attributes;
  }

  // TensorFlow exposes most functions in several modules, so only the last name counts.
  if (layer.kind.starts_with("tf.")) {
    layer.rule = find_rule("tf." + after_last(layer.kind, '.'));
    layer.is_op = true;
  } else if (may_be_built_in(entry)) {
    // Several of keras.ops have the same name as a layer. Only a layer has the setting "trainable".
    if (!layer.dialect.is_keras_2() && !config["trainable"].given())
      layer.rule = find_rule("ops." + layer.kind);
    layer.is_op = layer.rule != nullptr;
    if (!layer.is_op) layer.rule = find_rule(layer.kind);
  }
}

void adopt_custom_rule(Layer& layer, const KerasValue& entry) {
  const std::string registered = entry["registered_name"] ? entry["registered_name"].text() : "";
  for (const std::string& name :
       {layer.path, layer.name, registered, entry["class_name"].text(), layer.kind}) {
    layer.custom = name.empty() ? nullptr : find_custom_rule(Source::keras, name);
    if (!layer.custom) continue;
    layer.custom_name = name;
    layer.rule = nullptr;
    return;
  }
}

/// The entries of a model's layers. Keras 2.0 has them as the whole configuration of a Sequential.
KerasValue layers_in(const KerasValue& config) {
  return config.is<KerasValue::List>() ? config : config["layers"];
}

/// The input configuration implied by a Sequential that has no InputLayer, if there is one.
KerasValue implied_input(const KerasValue& entry) {
  KerasValue config = entry["config"];
  if (config["batch_input_shape"] || config["batch_shape"]) return config;
  if (layers_in(config).is<KerasValue::List>() && layers_in(config)) {
    if (KerasValue first = implied_input(layers_in(config).at(0))) return first;
  }
  for (const KerasValue& shape :
       {config["build_input_shape"], entry["build_config"]["input_shape"]}) {
    if (shape) return KerasValue::Dict{{"batch_shape", shape}};
  }
  return {};
}

class Reader {
 public:
  explicit Reader(Dialect dialect) : dialect_(dialect) {}

  std::deque<Layer> run(const KerasValue& model) && {
    read(model, nullptr);
    return std::move(layers_);
  }

 private:
  Layer* read(const KerasValue& entry, const Layer* owner) {
    // A layer that several models share is serialised in each of them.
    const KerasValue identity = entry["shared_object_id"];
    const std::int64_t id = identity ? identity.scalar().as<std::int64_t>() : 0;
    if (id != 0 && shared_.contains(id)) return shared_.at(id);

    Layer& layer = layers_.emplace_back();
    layer.dialect = dialect_;
    layer.kind = after_last(entry["class_name"].text(), '>');
    layer.config = entry["config"];
    const KerasValue name = entry["name"] ? entry["name"] : layer.config["name"];
    layer.name = name ? name.text() : layer.kind;
    if (owner != nullptr) {
      layer.path = owner->path.empty() ? layer.name : owner->path + '/' + layer.name;
      // In Keras 3, a layer can be unfrozen within a frozen model, unless that is the outermost.
      const bool is_free =
          !dialect_.is_keras_2() && layers_in(owner->config).is<KerasValue::List>();
      layer.is_frozen = is_free ? layers_.front().is_frozen : owner->is_frozen;
    }
    layer.is_frozen |= !layer.config["trainable"].flag(true);
    try {
      describe(layer, entry);
    } catch (const Error& error) {
      if (owner == nullptr) throw;
      const Origin origin{.name = layer.path, .kind = layer.kind, .file = ""};
      fail_at(&origin, error.what());
    }
    if (id != 0) shared_[id] = &layer;
    return &layer;
  }

  void describe(Layer& layer, const KerasValue& entry) {
    const bool is_functional = layer.config["input_layers"].given();
    const bool is_sequential =
        (layer.kind == "Sequential" || layer.kind == "Pipeline") && may_be_built_in(entry);
    if (!is_functional && !is_sequential) identify(layer, entry);
    if (!layer.path.empty()) adopt_custom_rule(layer, entry);
    if (layer.custom) return;

    if (is_functional || is_sequential) {
      for (const KerasValue& each : layers_in(layer.config).list()) add_part(layer, "layers", each);
      layer.network = is_functional ? functional_network(layer) : chain(layer, entry);
    } else if (layer.rule != nullptr) {
      if (layer.rule->traits.weights != nullptr) layer.weights = layer.rule->traits.weights(layer);
      if (layer.kind == "Bidirectional") return add_directions(layer);
      for (const char* setting : {"layer", "cell", "activation"}) {
        if (is_layer(layer.config[setting])) add_part(layer, setting, layer.config[setting]);
      }
      if (layer.kind != "StackedRNNCells") return;
      for (const KerasValue& cell : layer.config["cells"].list()) add_part(layer, "cells", cell);
    }
  }

  void add_part(Layer& owner, const char* setting, const KerasValue& entry) {
    owner.parts.push_back({setting, read(entry, &owner)});
  }

  /// Keras 2 serialises only the layer that it was given, and derives both directions from it.
  void add_directions(Layer& layer) {
    const KerasValue forward = layer.config["layer"];
    const KerasValue backward = layer.config["backward_layer"];
    const auto add = [&](const char* setting, const std::string& prefix, const KerasValue& source,
                         bool turns) {
      KerasValue::Dict config = source["config"].dict();
      const std::string name = source["config"]["name"].text();
      config["name"] = KerasValue(name.starts_with(prefix) ? name : prefix + name);
      if (turns) config["go_backwards"] = KerasValue(!config["go_backwards"]);
      config["zero_output_for_mask"] = config["return_sequences"];
      KerasValue::Dict entry = source.dict();
      entry["config"] = config;
      entry.erase("shared_object_id");
      add_part(layer, setting, entry);
    };
    add("forward_layer", "forward_", forward, false);
    add("backward_layer", backward && !dialect_.is_keras_2() ? "" : "backward_",
        backward ? backward : forward, !backward);
  }

  Network chain(const Layer& model, const KerasValue& entry) {
    Network network{.steps = {}, .inputs = Link(), .outputs = {}};
    const auto append = [&](const Layer* layer) {
      KerasValue::List arguments;
      if (!network.steps.empty()) arguments.emplace_back(network.outputs);
      network.outputs = Link{.step = network.steps.size()};
      network.steps.push_back({layer, arguments, KerasValue::Dict()});
    };
    if (model.parts.empty() || model.parts.front().layer->kind != "InputLayer") {
      const KerasValue implied = implied_input(entry);
      const std::string first = model.parts.empty() ? model.name : model.parts.front().layer->name;
      const KerasValue::Dict config{
          {"name", KerasValue(first + "_input")},
          {"batch_shape", implied[implied["batch_shape"] ? "batch_shape" : "batch_input_shape"]},
          {"dtype", implied["dtype"]}};
      append(read(KerasValue::Dict{{"class_name", KerasValue(std::string("InputLayer"))},
                                   {"config", config}},
                  &model));
    }
    for (const Layer::Part& part : model.parts) append(part.layer);
    return network;
  }

  Dialect dialect_;
  std::deque<Layer> layers_;
  std::map<std::int64_t, Layer*> shared_;
};

}  // namespace

bool may_be_built_in(const KerasValue& entry) {
  if (entry["class_name"].text().find('>') != std::string::npos) return false;
  if (!entry.dict().contains("module")) return true;
  const std::string module = entry["module"] ? entry["module"].text() + '.' : "";
  return module.starts_with("keras.") || module.starts_with("tf_keras.");
}

const Layer* Layer::part(std::string_view setting) const {
  const auto found = std::ranges::find(parts, setting, &Part::setting);
  return found == parts.end() ? nullptr : found->layer;
}

std::deque<Layer> read_layers(const KerasValue& model, Dialect dialect) {
  return Reader(dialect).run(model);
}

}  // namespace plait::keras
