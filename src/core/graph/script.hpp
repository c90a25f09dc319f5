// A graph flattened into a list of instructions, so that repeated replays are cheap.
#pragma once

#include <string>
#include <vector>

#include "core/graph/dag.hpp"

namespace plait {

class Script {
 public:
  /// An input of the graph may be a variable. Its argument then replaces all reads of it.
  explicit Script(const Dag& graph);

  /// Behaves like replay().
  [[nodiscard]] Tensors run(Tensors inputs) const;

 private:
  /// Values are kept in numbered slots: first the inputs, and then the result of each step.
  struct Use {
    std::size_t slot = 0;
    /// An eager replay frees each value after its last use.
    bool is_last = false;
  };
  struct Instruction {
    Tensor node;
    std::vector<Use> operands;
    /// The Key of the op and its attributes, if it may be shape arithmetic. Otherwise empty.
    std::string cache_key;
  };

  std::size_t input_count_;
  std::vector<Instruction> steps_;
  std::vector<Use> outputs_;
  /// The assigned variables and their values. A missing value empties the variable.
  std::vector<std::pair<Tensor, std::optional<Use>>> updates_;
};

}  // namespace plait
