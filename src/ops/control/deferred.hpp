// Ops whose meaning can be written only for known sizes.
#pragma once

#include <functional>
#include <string_view>

#include "core/graph/node.hpp"

namespace plait {

/// It may be called several times, from any thread, and must capture no tensor of the graph.
using Meaning = std::function<Tensors(const Tensors& inputs)>;

/// `meaning(inputs)`: now if the inputs' shapes are known, and otherwise for each set of shapes
/// that the Model meets. Inputs may be undefined. `results` is what can be said of the outputs
/// until then, though of several, only the dtypes are kept. Errors call the op `op`.
///
/// Such an op can be saved only with its sizes pinned, or with just the batch open.
Tensors defer(std::string_view op, Tensors inputs, const std::vector<Type>& results,
              Meaning meaning);
/// The same, but it also waits for the elements of the last `values` inputs, which are up to four.
Tensors once_decided(std::string_view op, Tensors inputs, const std::vector<Type>& results,
                     Meaning meaning, std::size_t values = 1);

/// The first input in evaluation mode. In training it is the one result of `meaning(inputs)`, which
/// has the same type.
Tensor in_training(std::string_view op, Tensors inputs, Meaning meaning);

}  // namespace plait
