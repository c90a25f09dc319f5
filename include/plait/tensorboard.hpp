// Event files for TensorBoard.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "plait/fit.hpp"
#include "plait/graph.hpp"

namespace plait {

/// Writes a new event file in `folder`, which it creates. Each event is in the file when its call
/// returns. A copy shares the file.
class SummaryWriter {
 public:
  explicit SummaryWriter(const std::filesystem::path& folder);

  /// `value` has one element.
  void add_scalar(const std::string& tag, const TensorLike& value, std::int64_t step) const;
  void add_graph(const Graph& graph) const;
  void add_graph(const Model& model) const;

  [[nodiscard]] const std::filesystem::path& path() const;

 private:
  class File;
  std::shared_ptr<File> file_;
};

/// Writes the scores of each epoch of fit(), and the graph of its model if that is a Model.
Callback tensorboard_logger(const std::filesystem::path& folder);

}  // namespace plait
