// What an importer hands over to make a Model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/graph/dag.hpp"
#include "plait/model.hpp"

namespace plait {

struct detail::ModelDefinition {
  /// Recorded under Trace::Mode::deferred. Its inputs are placeholders.
  Dag graph;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The graph's variables, by name.
  nn::NamedTensors parameters;
  nn::NamedTensors buffers;
  /// The Model moves its variables here.
  Device device;
  /// LoadOptions::dtype.
  std::optional<DType> dtype;
  Metadata metadata;
  /// As in Keras, an input is cast to its dtype, and gains or loses a last axis of size 1.
  bool adapts_inputs = false;
  /// What the source does in training and the graph does not. Model::train() refuses with these.
  std::vector<std::string> unsupported_in_training;

  /// A graph for where the source takes another path than `graph` holds.
  struct Alternative {
    /// It serves the inputs that have each size that its own inputs fix.
    Dag graph;
    bool is_for_training = false;
  };
  /// A call takes the first that serves it, and else `graph`.
  std::vector<Alternative> alternatives;
};

using detail::ModelDefinition;

/// A graph input. One that is not just a tensor shows no shape, so all ops on it wait for replay.
inline Tensor placeholder_for(const TensorSpec& spec) {
  const bool ranked = spec.shape && !spec.is_sequence && !spec.is_optional;
  return make_placeholder({spec.dtype, ranked ? *spec.shape : Shape(), ranked,
                           spec.is_sequence ? Type::Kind::sequence : Type::Kind::tensor});
}

}  // namespace plait
