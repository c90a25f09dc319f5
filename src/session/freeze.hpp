#pragma once

#include "model/definition.hpp"
#include "plait/graph.hpp"

namespace plait {

struct FreezeOptions {
  /// The default for the inputs is the placeholders that the outputs need.
  nn::NamedTensors inputs{};
  nn::NamedTensors outputs{};
  /// Returns the current value of a variable.
  std::function<Tensor(const Tensor& variable)> value_of{};
  /// The constants to turn into the model's parameters and buffers.
  Tensors parameters{};
  Tensors buffers{};
};

/// A subgraph as a Model, with copies of the variables that it uses.
ModelDefinition frozen(const FreezeOptions& options);

/// Pairs each node with its name.
nn::NamedTensors named(const Tensors& nodes);

}  // namespace plait
