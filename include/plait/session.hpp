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

/// Pairs of a node and the value to feed it. Any node may be fed, not just a placeholder. A value
/// is cast to its node's dtype, unless that would drop a fractional part.
using Feeds = std::vector<std::pair<Tensor, TensorLike>>;

/// Called with a node that has just been computed, its inputs and its result.
using Breakpoint =
    std::function<void(const Tensor& node, const Tensors& inputs, const Tensor& result)>;

struct SessionOptions {
  /// The default is get_default_graph().
  std::optional<Graph> graph{};
  /// The device of nodes that were created outside of any DeviceScope. The default is get_device().
  std::optional<Device> device{};
  /// Writes each node's device to standard error when a run first needs it.
  bool log_device_placement = false;
};

/// Runs a graph, and holds the values of its variables. Copies share those values. Several threads
/// may call run() at once, but a run that assigns variables excludes all other runs.
class Session {
 public:
  explicit Session(const SessionOptions& options = {});

  [[nodiscard]] const Graph& graph() const;

  /// Computes `fetches`, running only the nodes that they need. The Plan is cached for the same
  /// fetches and feed shapes. A node without a value gives an undefined tensor. A variable gives
  /// its value at the end of the run.
  Tensors run(const Tensors& fetches, const Feeds& feeds = {}) const;
  Tensor run(const Tensor& fetch, const Feeds& feeds = {}) const;
  Tensors run(std::initializer_list<Tensor> fetches, const Feeds& feeds = {}) const {
    return run(Tensors(fetches), feeds);
  }

  /// The launches of a run, each with its median time over `runs` runs. It assigns nothing.
  [[nodiscard]] PlanInfo profile(const Tensors& fetches, const Feeds& feeds = {},
                                 int runs = 10) const;
  /// Calls `callback` whenever a run computes `node`, including in each iteration of a loop. An
  /// exception from the callback ends the run. An empty callback removes the breakpoint.
  void set_breakpoint(const Tensor& node, Breakpoint callback) const;

  /// Writes the values of `variables`, by default all, as safetensors under their names.
  void save(const std::filesystem::path& path, const Tensors& variables = {}) const;
  /// Reads variables from a file of save(), or from the TensorFlow checkpoint with this prefix.
  /// Nothing changes if it throws.
  void restore(const std::filesystem::path& path, const Tensors& variables = {}) const;
  /// The subgraph that computes `outputs`, as a Model with a copy of the variables' current values.
  /// Its inputs are `inputs`, or by default the subgraph's placeholders. Prints and checks are left
  /// out.
  [[nodiscard]] Model freeze(const Tensors& outputs, const Tensors& inputs = {}) const;

  /// Frees its variables and Plans. Any later use is an error.
  void close() const;

 private:
  class State;
  [[nodiscard]] TensorMap values_by_name(const Tensors& variables) const;
  /// With `by_keys`, a variable that TensorFlow saved under a different key is found by that key.
  void assign_saved(const TensorMap& saved, const Tensors& variables, bool by_keys) const;

  std::shared_ptr<State> state_;
};

}  // namespace plait
