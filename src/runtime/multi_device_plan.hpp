// A Plan runs on one device. A graph whose nodes ask for several is cut into partitions, each a
// Plan, and values are copied from one to the next.
#pragma once

#include "core/graph/dag.hpp"
#include "runtime/runner.hpp"

namespace plait {

class MultiDevicePlan {
 public:
  using Compile = std::function<std::unique_ptr<Runner>(const Dag&, Device)>;

  /// Inputs and outputs are on `home`. So is each node, unless `follows_placement` is set and its
  /// origin names another device. All shapes are known.
  MultiDevicePlan(const Dag& graph, Device home, bool follows_placement, const Compile& compile);

  /// As those of Runner and Plan. A repeated block is never placed on several devices.
  Tensors run(const Tensors& inputs, std::size_t instance) const;
  [[nodiscard]] PlanInfo profile(const Tensors& inputs, int runs) const;
  [[nodiscard]] PlanInfo info() const;

 private:
  struct Partition {
    std::unique_ptr<Runner> runner;
    /// The nodes of the whole graph that its Plan takes and gives.
    Tensors inputs{};
    Tensors outputs{};
  };
  using RunPartition = std::function<Tensors(Runner&, const Tensors&)>;

  Tensors run_partitions(const Tensors& inputs, const RunPartition& run) const;

  Device home_;
  std::vector<Partition> partitions_;
  /// None if one Plan does all.
  std::optional<Dag> whole_;
  std::size_t draws_ = 0;
};

}  // namespace plait
