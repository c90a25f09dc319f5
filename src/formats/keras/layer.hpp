// The layers of a model, as its configuration describes them.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "formats/common/rules.hpp"
#include "formats/keras/dialect.hpp"
#include "formats/keras/value.hpp"

namespace plait::keras {

class Archive;
struct Layer;
struct Rule;

/// One call of a layer.
struct LayerCall {
  const Layer* layer = nullptr;
  /// A list and a dict, with a Link for each tensor that another step produces.
  KerasValue arguments;
  KerasValue keywords;
};

/// The graph of a layer that is a model. Its inputs are steps too: calls of an InputLayer.
struct Network {
  std::vector<LayerCall> steps;
  /// A Link, or lists and dicts of them.
  KerasValue inputs;
  KerasValue outputs;
};

struct Weight {
  /// Relative to its layer: "kernel", "query/bias".
  std::string name;
  /// Whether it is trained, unless its layer is frozen.
  bool is_parameter = true;
  /// Its folder in a .keras file, relative to the layer's own folder.
  std::string folder{};
  Tensor variable{};
};
using Weights = std::vector<Weight>;

struct Layer {
  struct Part {
    /// The configuration key of the sublayer: "layers", "cell".
    std::string setting;
    Layer* layer = nullptr;
  };

  /// The first sublayer under that key, or null.
  [[nodiscard]] const Layer* part(std::string_view setting) const;

  std::string name;
  /// The name, prefixed by those of the enclosing layers other than the outermost model:
  /// "base/conv1".
  std::string path;
  /// Its class, or the op that it calls: "Dense", "tf.math.add".
  std::string kind;
  KerasValue config;
  Dialect dialect;
  /// Whether its weights are left out of training, by its own setting or by an enclosing layer's.
  bool is_frozen = false;
  /// Whether it only calls a function of Keras or TensorFlow.
  bool is_op = false;

  // At most one of these three implements the layer.
  const Rule* rule = nullptr;
  std::optional<Network> network;
  std::shared_ptr<const CustomRule> custom;
  /// The name under which `custom` is registered.
  std::string custom_name;

  std::vector<Part> parts;
  Weights weights;
  /// The state that a stateful layer keeps between calls. Its first call determines the shapes.
  mutable Weights states;
  /// The layer's training behaviours in Keras that plait lacks. Its calls may add to these.
  mutable std::set<std::string> unsupported_in_training;
};

/// False if the entry is known to be a user's class. A .keras file distinguishes that from a
/// built-in class of the same name.
bool may_be_built_in(const KerasValue& entry);

/// All layers of a model, each before its sublayers. So the first is the model itself.
std::deque<Layer> read_layers(const KerasValue& model, Dialect dialect);

/// The graph of a functional model, whose sublayers have already been read from its setting
/// "layers".
Network functional_network(const Layer& model);

/// Creates the variables of all layers in `model`. A layer without a built-in rule gets whatever
/// weights the file has for it. Missing or surplus weights are an error.
void load_weights(Layer& model, const Archive& archive);

/// Gives the layer's weights their regularisers and constraints. Any other training behaviour that
/// its settings ask for is added to its `unsupported_in_training`.
void set_up_training(const Layer& layer);

}  // namespace plait::keras
