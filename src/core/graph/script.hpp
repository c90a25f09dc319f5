// A graph, laid out once for any number of replays.
#pragma once

#include <string>
#include <vector>

#include "core/graph/dag.hpp"

namespace plait {

class Script {
 public:
  /// An input of the graph may be a variable, and then stands for its readings.
  explicit Script(const Dag& graph);

  /// As replay().
  [[nodiscard]] Tensors run(Tensors inputs) const;

 private:
  /// Values lie in numbered slots: first the inputs, and then the result of each step.
  struct Use {
    std::size_t slot = 0;
    /// An eager replay frees each value after its last use.
    bool is_last = false;
  };
  struct Instruction {
    Tensor node;
    std::vector<Use> operands;
    /// For an op that may be arithmetic on shapes: the Key of it and its attributes.
    std::string formula;
  };

  std::size_t input_count_;
  std::vector<Instruction> steps_;
  std::vector<Use> outputs_;
  /// The assigned variables. A value that is left out empties one.
  std::vector<std::pair<Tensor, std::optional<Use>>> updates_;
};

}  // namespace plait
