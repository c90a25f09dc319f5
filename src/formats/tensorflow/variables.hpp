// What a file says of its variables beyond their types.
#pragma once

#include "formats/tensorflow/body.hpp"

namespace plait::tensorflow {

/// Gives the variables of the file's own graph their collections and initialisers, and the values
/// of the checkpoint `prefix`, unless that is empty.
void set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix);

/// The variables and constants that batch norms take as their running statistics.
Tensors running_statistics(const Context& context, const Body& body);

}  // namespace plait::tensorflow
