// Runs a program's instructions with plait's ops, which records them in the current trace.
#pragma once

#include <optional>
#include <unordered_map>

#include "formats/torch/memory.hpp"

namespace plait::torch {

/// Throws an error that lists each op of the block that has no rule, if there is one.
void require_support(const Block& block);

class Interpreter {
 public:
  /// Empty for a value that is neither a tensor nor a number.
  using TorchValue = std::optional<Memory::Place>;
  using TorchValues = std::vector<TorchValue>;

  /// Errors name `file`.
  explicit Interpreter(std::string file) : file_(std::move(file)) {}

  TorchValue hold(Tensor value) { return memory_.allocate(std::move(value)); }
  /// The outputs of a block, which must have no unsupported ops.
  TorchValues run(const Block& block, const TorchValues& inputs);
  /// Adds a condition to those that the blocks assert.
  void require(const Tensor& condition, const std::string& message);
  /// x, with a dependency on all the assertions so far.
  [[nodiscard]] Tensor asserted(const Tensor& x) const;

 private:
  using Scope = std::unordered_map<std::string_view, Memory::Place>;

  TorchValue value_of(const Argument& argument, const Scope& scope);
  TorchValues values_of(const std::vector<Argument>& arguments, const Scope& scope);
  TorchValues execute(Node node, const Scope& scope);
  TorchValues call_rule(Node node, const Scope& scope);
  TorchValues write_results(const Meaning& meaning, const Node& node, std::size_t first_target,
                            const Scope& scope);

  // The ops that take blocks.
  TorchValues run_wrapped(const Node& node, const Scope& scope);
  Tensors run_apart(const Block& block, const Tensors& inputs);
  Tensors run_cond(const Node& node);
  Tensors run_while_loop(const Node& node);

  std::string file_;
  Memory memory_;
  /// A tensor that is 1 once all conditions have been checked. Undefined while there are none.
  Tensor checked_;
};

}  // namespace plait::torch
