// Weights that never change, such as quantised ones. A graph reads them as it reads a variable, so
// a repeated block is compiled once for all its instances. Once a Plan has packed them, only the
// packed copy stays in memory, and they are unpacked again if anything else needs them.
#pragma once

#include <functional>
#include <mutex>

#include "core/graph/node.hpp"

namespace plait {

class StoredWeights {
 public:
  explicit StoredWeights(Tensor value) : held_(std::move(value)) {}

  /// With `is_for_an_op`, they stay in memory from now on, since the op will run again.
  Tensor value(bool is_for_an_op = false);
  /// Lets go of the elements. `recover` gives them again.
  void replace(std::function<Tensor()> recover);

 private:
  std::mutex mutex_;
  Tensor held_;
  bool is_pinned_ = false;
  std::function<Tensor()> recover_;
};

/// A variable on the CPU that has no name, and that nothing may assign or move.
Tensor stored_variable(const Tensor& value);
inline bool is_stored(const Tensor& x) {
  return x.is_variable() && x.node().cell->stored != nullptr;
}
inline bool reads_stored(const Node& x) { return x.is_reading() && is_stored(x.source); }

}  // namespace plait
