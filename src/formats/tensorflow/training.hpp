// What a file says about training that a Model of one of its functions would not do.
#pragma once

#include "formats/tensorflow/file.hpp"
#include "plait/graph.hpp"

namespace plait::tensorflow {

/// Those that TensorFlow 1's collections show, for a Model of the nodes `needed`.
std::vector<std::string> unsupported_in_training(const Graph& graph, const Tensors& needed);

/// Those of the Keras layers in a SavedModel, whose folder is `folder`.
std::vector<std::string> unsupported_in_training(const proto::ObjectGraph& objects,
                                                 const std::filesystem::path& folder);

}  // namespace plait::tensorflow
