// What a graph of unknown sizes does not say of itself, but shows when it is replayed with numbers.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "model/definition.hpp"

namespace plait::onnx {

/// Sizes that few other axes have. One is even, and the last lies beyond the likely thresholds.
inline constexpr std::array<std::int64_t, 3> sample_batches{13, 22, 263};

bool is_open(const TensorSpec& spec);

/// The graph, with the ranks filled in that it lost where a shape was a tensor.
Graph with_ranks(const ModelDefinition& model);

/// The graph at each of sample_batches. There are none unless the only unknown sizes are the first
/// of their inputs, and every size in the graph is a linear function of that one.
std::vector<Graph> batch_samples(const ModelDefinition& model);

/// The rank that an output has for some sizes of the inputs.
std::optional<std::size_t> trial_rank(const ModelDefinition& model, std::size_t output);

}  // namespace plait::onnx
