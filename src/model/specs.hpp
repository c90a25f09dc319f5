// The declared shapes of a Model's inputs, and giving values to their dynamic sizes.
#pragma once

#include "model/definition.hpp"

namespace plait {

/// The quoted names, for error messages: "ids", "mask"
std::string names_of(const std::vector<TensorSpec>& specs);

/// Throws unless the option `option` names only inputs among `known`.
void require_inputs(std::string_view option, const std::vector<std::string>& names,
                    const std::vector<std::string>& known);

/// Combines two partly known versions of one shape. Empty if they contradict each other.
std::optional<Shape> merged(Shape shape, const Shape& other);

/// The inputs, with the sizes that `pins` gives them. Throws for a pin that names no input, and
/// for one that contradicts its input.
std::vector<TensorSpec> pinned(std::vector<TensorSpec> inputs, const ShapeMap& pins);

/// The inputs, with `batch` for each dynamic first size, and `length` for the other dynamic sizes.
std::vector<TensorSpec> sized(std::vector<TensorSpec> inputs, std::int64_t batch,
                              std::int64_t length);

/// Re-records the graph for these inputs, expanding the deferred ops whose shapes are now known.
Dag replayed(const Dag& graph, const std::vector<TensorSpec>& inputs);

}  // namespace plait
