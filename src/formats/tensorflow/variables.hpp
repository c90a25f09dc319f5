// What a file says of its variables beyond their types.
#pragma once

#include "formats/tensorflow/body.hpp"

namespace plait::tensorflow {

/// Gives the variables of the file's own graph their collections and initialisers, and the values
/// of the checkpoint `prefix`, unless that is empty. The result is those that should have got a
/// value from a checkpoint, and did not.
Tensors set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix);

/// What x hands on, if it is an identity or a chain of them, and otherwise x.
Tensor without_identities(Tensor x);

/// The variables and constants that batch norms take as their running statistics.
Tensors running_statistics(const Context& context, const Body& body);

}  // namespace plait::tensorflow
