// What a file says of its variables beyond their types: their values, and how they are trained.
#pragma once

#include "formats/tensorflow/body.hpp"
#include "plait/graph.hpp"

namespace plait::tensorflow {

/// Sets the collections and initialisers of the main graph's variables, and restores their values
/// from the checkpoint `prefix`, unless that is empty. Returns the variables that should have got a
/// value from a checkpoint, but did not.
Tensors set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix);

/// The source of x, before any chain of identities.
Tensor without_identities(Tensor x);

/// The variables and constants that batch norms take as their running statistics.
Tensors running_statistics(const Context& context, const Body& body);

/// The training behaviour that an imported Model would not reproduce. This one looks in TensorFlow
/// 1's collections, for a Model that consists of the nodes `needed`.
std::vector<std::string> unsupported_in_training(const Graph& graph, const Tensors& needed);
/// This one looks in the Keras layers of the SavedModel in `folder`.
std::vector<std::string> unsupported_in_training(const proto::ObjectGraph& objects,
                                                 const std::filesystem::path& folder);

}  // namespace plait::tensorflow
