// Files of tensors and of class names.
//
// Loading copies the data, so the file may change afterwards. Saving replaces the file atomically:
// after any failure, the old contents are intact.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

struct ReadOptions {
  /// The default is get_device().
  std::optional<Device> device{};
};

/// Free text, by key.
using Metadata = std::map<std::string, std::string, std::less<>>;

struct SafetensorsOptions {
  /// Free text that is stored beside the tensors.
  Metadata metadata{};
};
/// The tensors of a .safetensors file, by name.
TensorMap load_safetensors(const std::filesystem::path& path, const ReadOptions& options = {});
/// The metadata of a .safetensors file.
Metadata load_safetensors_metadata(const std::filesystem::path& path);
void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const SafetensorsOptions& options = {});

struct PthOptions {
  /// The dotted name of the dict to read, such as "state_dict". The default is the whole file.
  std::string key{};
  std::optional<Device> device{};
};
/// The tensors and NumPy arrays in a file from torch.save(), in the zip format or the legacy one.
/// Tensors in nested dicts, lists and objects get dotted names, and a whole module gives its
/// state_dict. A number becomes a tensor of rank 0, and a list of numbers a vector. Only text, None
/// and integers of over 64 bits are skipped. The file is read as data: nothing in it is executed.
TensorMap load_pth(const std::filesystem::path& path, const PthOptions& options = {});

/// Reads a NumPy array of any byte order and memory order. It keeps its dtype.
Tensor load_npy(const std::filesystem::path& path, const ReadOptions& options = {});
/// Writes a NumPy array. NumPy has no bfloat16, so that is written as float32, which is exact.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

struct NpzOptions {
  bool compressed = false;
};
/// Reads an archive of .npy files, which may be compressed.
TensorMap load_npz(const std::filesystem::path& path, const ReadOptions& options = {});
void save_npz(const std::filesystem::path& path, const TensorMap& tensors,
              const NpzOptions& options = {});

/// Reads class names, in the order of their indices. A text file is UTF-8, and each line has a
/// name, or a number and a name: "0,cat". A .json file holds a list of names, an object from index
/// to name, or such an object under "id2label", as in a Hugging Face config.json.
std::vector<std::string> load_labels(const std::filesystem::path& path);

}  // namespace plait
