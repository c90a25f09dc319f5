// What a graph of unknown sizes does not say of itself, but shows when it is replayed with numbers.
#pragma once

#include <optional>
#include <vector>

#include "formats/common/batch_samples.hpp"
#include "model/definition.hpp"

namespace plait::onnx {

/// The graph, with the ranks filled in that it lost where a shape was a tensor.
Dag with_ranks(const ModelDefinition& model);

/// The graph at each of sample_batches. There are none unless the only unknown sizes are the first
/// of their inputs, and every size in the graph is a linear function of that one.
std::vector<Dag> batch_samples(const ModelDefinition& model);

/// The rank that an output has for some sizes of the inputs.
std::optional<std::size_t> trial_rank(const ModelDefinition& model, std::size_t output);

}  // namespace plait::onnx
