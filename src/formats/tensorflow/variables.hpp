// What a file says of its variables beyond their types.
#pragma once

#include "formats/tensorflow/body.hpp"

namespace plait::tensorflow {

/// Sets the collections and initialisers of the main graph's variables, and restores their values
/// from the checkpoint `prefix`, unless that is empty. Returns the variables that should have got a
/// value from a checkpoint, but did not.
Tensors set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix);

/// The source of x, before any chain of identities.
Tensor without_identities(Tensor x);

/// The variables and constants that batch norms take as their running statistics.
Tensors running_statistics(const Context& context, const Body& body);

}  // namespace plait::tensorflow
