// PyTorch's tensors in a pickle: calls of its _rebuild functions, on references to storages.
#pragma once

#include <functional>
#include <map>

#include "core/tensor/layout.hpp"
#include "formats/torch/pickle/pickle.hpp"
#include "plait/tensor.hpp"

namespace plait::torch {

/// The fields of a reference to a storage.
struct StorageId {
  /// Throws unless `reference` refers to a storage.
  explicit StorageId(const pickle::PickleValue& reference);

  std::string key;
  /// uint8 for an untyped storage.
  DType dtype;
  std::int64_t count;
  /// The old format may refer to a part of a storage.
  std::int64_t offset = 0;
};

/// Whether the bytes are in torch.save()'s format from before PyTorch 1.6, which is not a zip
/// archive.
bool has_old_format(Bytes bytes);

/// A copy of the elements, as a vector on the CPU.
Tensor storage_of(Bytes bytes, DType dtype);
/// A strided view of such a vector. Throws if it reaches out of bounds.
Tensor view_into(const Tensor& storage, const Shape& shape, const Layout& layout);

bool is_storage(const pickle::PickleValue& value);
bool is_tensor(const pickle::PickleValue& value);

/// Builds tensors that share memory wherever the saved tensors did.
class TensorBuilder {
 public:
  /// Returns storage_of() for the storage with the given key.
  using Read = std::function<Tensor(const std::string& key, DType dtype)>;
  explicit TensorBuilder(Read read) : read_(std::move(read)) {}

  /// A tensor on the CPU, for a value that is_tensor().
  Tensor build(const pickle::PickleValue& value);
  /// A vector on the CPU, for a value that is_storage().
  Tensor build_storage(const pickle::PickleValue& value);

 private:
  const Tensor& elements(const std::string& key, DType dtype);

  Read read_;
  std::map<std::pair<std::string, DType>, Tensor> storages_;
};

}  // namespace plait::torch
