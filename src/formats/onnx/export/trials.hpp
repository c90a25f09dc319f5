// Learns ranks and sizes that a dynamic graph does not state, by replaying it with trial sizes.
#pragma once

#include <optional>
#include <vector>

#include "formats/common/batch_samples.hpp"
#include "model/definition.hpp"

namespace plait::onnx {

/// The graph, with the ranks filled in that are unknown because a shape was given as a tensor.
Dag with_ranks(const ModelDefinition& model);

/// The graph replayed at each of sample_batches. Empty unless only axis 0 of the inputs is dynamic,
/// and every size in the graph is a linear function of that batch size.
std::vector<Dag> batch_samples(const ModelDefinition& model);

/// The rank of an output at the first trial size that determines it.
std::optional<std::size_t> trial_rank(const ModelDefinition& model, std::size_t output);

}  // namespace plait::onnx
