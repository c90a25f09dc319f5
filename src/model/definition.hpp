// What an importer produces, and a Model is constructed from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/graph/dag.hpp"
#include "plait/model.hpp"

namespace plait {

class DerivedModels;
struct LanguageModel;
struct QuantizationReport;
class WeightCache;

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
  /// The inputs that a call may leave out. Each is then filled with its number, in the shape of the
  /// first input.
  std::map<std::string, Scalar, std::less<>> default_inputs;
  /// Training behaviour of the source that the graph lacks. Model::train() throws, listing these.
  std::vector<std::string> unsupported_in_training;

  /// Set by quantize_model().
  std::shared_ptr<const QuantizationReport> quantization;

  /// Set if the model generates tokens with other Models, which have its variables.
  std::shared_ptr<const LanguageModel> language;
  /// Models that share it pack their common weights only once. A Model makes one if it is null.
  std::shared_ptr<WeightCache> weights;
  /// Each Model replaces it by its own.
  std::shared_ptr<DerivedModels> derived;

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

/// The definition's graph or an alternative, for checked inputs.
const Dag& graph_for(const ModelDefinition& definition, const Tensors& values,
                     bool training = false);

/// A graph input. A sequence or an optional gets no shape, so ops on it are deferred until replay.
inline Tensor placeholder_for(const TensorSpec& spec) {
  const bool ranked = spec.shape && !spec.is_sequence && !spec.is_optional;
  return make_placeholder({spec.dtype, ranked ? *spec.shape : Shape(), ranked,
                           spec.is_sequence ? Type::Kind::sequence : Type::Kind::tensor});
}

}  // namespace plait
