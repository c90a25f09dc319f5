// The declared shapes of a Model's inputs, and how open sizes get numbers.
#pragma once

#include "model/definition.hpp"

namespace plait {

/// For errors: "ids", "mask"
std::string names_of(const std::vector<TensorSpec>& specs);

/// Throws unless the option `option` names only inputs among `known`.
void require_inputs(std::string_view option, const std::vector<std::string>& names,
                    const std::vector<std::string>& known);

/// What two accounts of one shape say together, unless they contradict each other.
std::optional<Shape> merged(Shape shape, const Shape& other);

/// The inputs, with the sizes that `pins` gives them. Throws for a pin that names no input, and
/// for one that contradicts its input.
std::vector<TensorSpec> pinned(std::vector<TensorSpec> inputs, const ShapeMap& pins);

/// The inputs, with `batch` for each open first size, and `length` for the other open ones.
std::vector<TensorSpec> sized(std::vector<TensorSpec> inputs, std::int64_t batch,
                              std::int64_t length);

/// The graph, recorded anew for inputs of these specs, which expands all that now can be.
Dag replayed(const Dag& graph, const std::vector<TensorSpec>& inputs);

}  // namespace plait
