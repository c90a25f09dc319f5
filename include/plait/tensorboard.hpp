// Event files for TensorBoard.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "plait/fit.hpp"
#include "plait/graph.hpp"

namespace plait {

/// Writes a new event file in `folder`, which it creates. Each event is in the file when its call
/// returns. Copies share the file.
class SummaryWriter {
 public:
  explicit SummaryWriter(const std::filesystem::path& folder);

  /// Adds a point to the curve `tag`. `value` must have one element.
  void add_scalar(const std::string& tag, const TensorLike& value, std::int64_t step) const;
  void add_graph(const Graph& graph) const;
  void add_graph(const Model& model) const;

  /// The path of the event file.
  [[nodiscard]] const std::filesystem::path& path() const;

 private:
  class File;
  std::shared_ptr<File> file_;
};

/// A callback for fit() that writes each epoch's scores, and the model's graph if it is a Model.
Callback tensorboard_logger(const std::filesystem::path& folder);

}  // namespace plait
