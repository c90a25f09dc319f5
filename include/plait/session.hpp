#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph.hpp"

namespace plait {

/// Pairs of a node and the value that it is to have. Any node may be fed, not just a placeholder.
/// A value is cast to its node's dtype, unless that would drop a fraction.
using Feeds = std::vector<std::pair<Tensor, TensorLike>>;

/// Is shown a node that has just been computed.
using Breakpoint =
    std::function<void(const Tensor& node, const Tensors& inputs, const Tensor& result)>;

struct SessionOptions {
  /// The default is get_default_graph().
  std::optional<Graph> graph{};
  /// For the nodes that were made outside of any DeviceScope. The default is get_device().
  std::optional<Device> device{};
  /// Writes each node's device to standard error when a run first needs it.
  bool log_device_placement = false;
};

/// Runs a graph, and holds the values of its variables. A copy shares them. Several threads may run
/// it at once, and runs that assign take turns with all others.
class Session {
 public:
  explicit Session(const SessionOptions& options = {});

  [[nodiscard]] const Graph& graph() const;

  /// Computes what `fetches` need and nothing else, by a Plan that is kept for the same fetches
  /// and the same shapes of feeds. The result of a node without a value is undefined. A variable
  /// is fetched as the run leaves it.
  Tensors run(const Tensors& fetches, const Feeds& feeds = {}) const;
  Tensor run(const Tensor& fetch, const Feeds& feeds = {}) const;
  Tensors run(std::initializer_list<Tensor> fetches, const Feeds& feeds = {}) const {
    return run(Tensors(fetches), feeds);
  }

  /// The launches of that run, each with its median time over `runs`. It assigns nothing.
  [[nodiscard]] PlanInfo profile(const Tensors& fetches, const Feeds& feeds = {},
                                 int runs = 10) const;
  /// Calls back whenever a run computes `node`, in each turn of a loop too. What the callback
  /// throws ends the run. An empty one removes it.
  void set_breakpoint(const Tensor& node, Breakpoint callback) const;

  /// Writes the values of `variables`, by default all, as safetensors under their names.
  void save(const std::filesystem::path& path, const Tensors& variables = {}) const;
  /// Reads them from such a file, or from the checkpoint of TensorFlow that has this prefix.
  /// Nothing changes if it throws.
  void restore(const std::filesystem::path& path, const Tensors& variables = {}) const;
  /// What `outputs` need, as a Model with a copy of the variables' present values. Its inputs are
  /// `inputs`, or else the placeholders among that. It leaves out prints and checks.
  [[nodiscard]] Model freeze(const Tensors& outputs, const Tensors& inputs = {}) const;

  /// Frees its variables and Plans. Any later use is an error.
  void close() const;

 private:
  class State;
  [[nodiscard]] TensorMap values_by_name(const Tensors& variables) const;
  /// With `by_keys`, a variable that TensorFlow saved under another key is found by that.
  void assign_saved(const TensorMap& saved, const Tensors& variables, bool by_keys) const;

  std::shared_ptr<State> state_;
};

}  // namespace plait
