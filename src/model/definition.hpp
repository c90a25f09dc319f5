// What an importer produces, and a Model is constructed from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/graph/dag.hpp"
#include "plait/model.hpp"

namespace plait {

struct QuantizationReport;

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
  /// Training behaviour of the source that the graph lacks. Model::train() throws, listing these.
  std::vector<std::string> unsupported_in_training;

  /// Set by quantize_model().
  std::shared_ptr<const QuantizationReport> quantization;

  /// A graph for calls in which the source takes a different path from the one in `graph`.
  struct Alternative {
    /// It applies to arguments that match all the static sizes of its inputs.
    Dag graph;
    bool is_for_training = false;
  };
  /// A call uses the first that applies, and otherwise `graph`.
  std::vector<Alternative> alternatives;
};

using detail::ModelDefinition;

/// Checks the inputs of a call against their specs, and reads any variables among them.
Tensors checked_inputs(const ModelDefinition& definition, const Tensors& inputs);

/// A graph input. A sequence or an optional gets no shape, so ops on it are deferred until replay.
inline Tensor placeholder_for(const TensorSpec& spec) {
  const bool ranked = spec.shape && !spec.is_sequence && !spec.is_optional;
  return make_placeholder({spec.dtype, ranked ? *spec.shape : Shape(), ranked,
                           spec.is_sequence ? Type::Kind::sequence : Type::Kind::tensor});
}

}  // namespace plait
