// NumPy's arrays and scalars in a pickle.
#pragma once

#include "formats/torch/pickle/pickle.hpp"
#include "plait/tensor.hpp"

namespace plait::pickle {

/// Whether it is one, and holds neither text nor Python's objects.
bool is_array(const PickleValue& value);
/// For one of text or of objects: that text, or the list of those. Null for any other value.
const PickleValue* contents_of_array(const PickleValue& value);
/// A tensor on the CPU, for a value that is_array().
Tensor build_array(const PickleValue& value);

}  // namespace plait::pickle
