// The tensors in a pickle: calls of PyTorch's _rebuild functions on references to storages, and
// NumPy's arrays and scalars.
#pragma once

#include <functional>

#include "formats/torch/pickle/pickle.hpp"
#include "plait/tensor.hpp"

namespace plait::torch {

/// The fields of a reference to a storage.
struct StorageId {
  explicit StorageId(const pickle::PickleValue& reference);

  std::string key;
  /// uint8 for an untyped storage.
  DType dtype;
  std::int64_t count;
  /// The old format may refer to a part of a storage.
  std::int64_t offset = 0;
};

/// Returns storage_of() for the storage with the given key.
using ReadStorage = std::function<Tensor(const std::string& key, DType dtype)>;

bool is_storage(const pickle::PickleValue& value);
bool is_tensor(const pickle::PickleValue& value);
Tensor build_tensor(const pickle::PickleValue& value, const ReadStorage& elements);

/// Whether the value is an array or a scalar that holds neither text nor Python objects.
bool is_array(const pickle::PickleValue& value);
Tensor build_array(const pickle::PickleValue& value);
/// The text of a text array, or the list of an object array's items. Null if it is no array.
const pickle::PickleValue* contents_of_array(const pickle::PickleValue& value);

}  // namespace plait::torch
