// NumPy's arrays and scalars in a pickle.
#pragma once

#include "formats/torch/pickle/pickle.hpp"
#include "plait/tensor.hpp"

namespace plait::pickle {

/// Whether the value is an array or a scalar that holds neither text nor Python objects.
bool is_array(const PickleValue& value);
/// The text of a text array, or the list of an object array's items. Null for a value that is no
/// array.
const PickleValue* contents_of_array(const PickleValue& value);
/// A tensor on the CPU, for a value that is_array().
Tensor build_array(const PickleValue& value);

}  // namespace plait::pickle
