// The external data of a model that is being saved.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "formats/onnx/file.hpp"

namespace plait::onnx {

void add_entry(auto& entries, std::string_view key, std::string_view value) {
  proto::Entry& entry = *entries.Add();
  entry.set_key(std::string(key));
  entry.set_value(std::string(value));
}

/// Two files cannot be replaced atomically. So the new data gets an unused name, and the old model
/// keeps its data until the new model has been renamed into place.
class DataFile {
 public:
  explicit DataFile(std::filesystem::path model);

  /// Appends the elements of x, and notes in `message` where they are.
  void add(const Tensor& x, proto::Tensor& message);
  /// Commits the data, then the model, and then removes the old model's data.
  void commit_with(OutputFile& model);

 private:
  std::filesystem::path model_;
  /// The locations that the old model refers to.
  std::set<std::string> old_;
  std::filesystem::path path_;
  OutputFile file_;
  std::size_t bytes_ = 0;
};

}  // namespace plait::onnx
