// The layers of a model, as its configuration describes them.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "formats/common/rules.hpp"
#include "formats/keras/dialect.hpp"
#include "formats/keras/value.hpp"

namespace plait::keras {

struct Layer;
struct Rule;

/// One call of a layer.
struct LayerCall {
  const Layer* layer = nullptr;
  /// A list and a dict, with a Link for each tensor that another step gives.
  KerasValue arguments;
  KerasValue keywords;
};

/// What makes a layer a model. Its inputs are steps too, of an InputLayer.
struct Network {
  std::vector<LayerCall> steps;
  /// A Link, or lists and dicts of them.
  KerasValue inputs;
  KerasValue outputs;
};

struct Weight {
  /// Within its layer: "kernel", "query/bias".
  std::string name;
  /// Whether it is trained, unless its layer is frozen.
  bool is_parameter = true;
  /// Where a .keras file has it, within the layer's own folder.
  std::string folder{};
  Tensor variable{};
};
using Weights = std::vector<Weight>;

struct Layer {
  struct Part {
    /// The setting that holds it: "layers", "cell".
    std::string setting;
    Layer* layer = nullptr;
  };

  /// The first layer in that setting, or null.
  [[nodiscard]] const Layer* part(std::string_view setting) const;

  std::string name;
  /// With the names of the layers around it, but for the outermost model: "base/conv1".
  std::string path;
  /// Its class, or the op that it calls: "Dense", "tf.math.add".
  std::string kind;
  KerasValue config;
  Dialect dialect;
  /// Whether its weights are left out of training, by its own setting or that of one around it.
  bool is_frozen = false;
  /// Whether it only calls a function of Keras or TensorFlow.
  bool is_op = false;

  // At most one of these says what it does.
  const Rule* rule = nullptr;
  std::optional<Network> network;
  std::shared_ptr<const CustomRule> custom;
  /// What `custom` is registered as.
  std::string custom_name;

  std::vector<Part> parts;
  Weights weights;
  /// What a stateful layer keeps from call to call. Its first call shows their shapes.
  mutable Weights states;
  /// What Keras does with it in training, and plait does not. Its calls may add to these.
  mutable std::set<std::string> unsupported_in_training;
};

/// A .keras file tells a class of Keras's from one of the same name that is the user's.
bool may_be_built_in(const KerasValue& entry);

/// All layers of a model, each before its parts. So the first is the model itself.
std::deque<Layer> read_layers(const KerasValue& model, Dialect dialect);

/// The wiring of a model whose parts have been read from the entries of its setting "layers".
Network functional_network(const Layer& model);

}  // namespace plait::keras
