// Finds the training behaviour in a file that an imported Model would not reproduce.
#pragma once

#include "formats/tensorflow/file.hpp"
#include "plait/graph.hpp"

namespace plait::tensorflow {

/// From TensorFlow 1's collections, for a Model that consists of the nodes `needed`.
std::vector<std::string> unsupported_in_training(const Graph& graph, const Tensors& needed);

/// From the Keras layers of the SavedModel in `folder`.
std::vector<std::string> unsupported_in_training(const proto::ObjectGraph& objects,
                                                 const std::filesystem::path& folder);

}  // namespace plait::tensorflow
