// Files of tensors and of class names.
//
// A loader copies what it reads, so the file may change afterwards. A saver replaces its file in
// one step: whatever goes wrong, the old contents stay whole.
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

using Metadata = std::map<std::string, std::string, std::less<>>;

struct SafetensorsOptions {
  /// Free text that is stored beside the tensors.
  Metadata metadata{};
};
TensorMap load_safetensors(const std::filesystem::path& path, const ReadOptions& options = {});
Metadata load_safetensors_metadata(const std::filesystem::path& path);
void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const SafetensorsOptions& options = {});

struct PthOptions {
  /// The dotted name of the dict to read, such as "state_dict". The default is the whole file.
  std::string key{};
  std::optional<Device> device{};
};
/// The tensors and NumPy arrays of a file of torch.save(), in its zip format or the one before.
/// Those in nested dicts, lists and objects get dotted names, and a whole module gives its
/// state_dict. A number becomes a tensor of rank 0, and a list of numbers a vector. Only text, None
/// and integers of over 64 bits are left out. The file is read as data: nothing in it is executed.
TensorMap load_pth(const std::filesystem::path& path, const PthOptions& options = {});

/// Reads a NumPy array of any byte order and memory order. It keeps its dtype.
Tensor load_npy(const std::filesystem::path& path, const ReadOptions& options = {});
/// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

struct NpzOptions {
  bool compressed = false;
};
/// An archive of .npy files, which may be compressed.
TensorMap load_npz(const std::filesystem::path& path, const ReadOptions& options = {});
void save_npz(const std::filesystem::path& path, const TensorMap& tensors,
              const NpzOptions& options = {});

/// Class names in the order of their indices, from UTF-8 text with a name on each line, or with a
/// number and a name: "0,cat". A .json file holds a list of names, an object from index to name, or
/// such an object under "id2label", as in a Hugging Face config.json.
std::vector<std::string> load_labels(const std::filesystem::path& path);

}  // namespace plait
