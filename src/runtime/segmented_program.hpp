// A graph that runs as a chain of Programs, so that a block which it repeats is compiled only once.
#pragma once

#include <functional>

#include "compiler/passes/repeats.hpp"
#include "runtime/stages.hpp"

namespace plait {

class SegmentedProgram {
 public:
  /// Makes call `instance` of one segment. Empty if it cannot.
  using RunCall = std::function<std::optional<Tensors>(const std::shared_ptr<const Program>&,
                                                       Tensors inputs, std::size_t instance)>;

  SegmentedProgram(const Tensors& inputs, const Segments& segments);

  /// The graph's outputs. Empty as soon as a call gives nothing.
  [[nodiscard]] std::optional<Tensors> run(Tensors inputs, const RunCall& run_call) const;

 private:
  /// Values are kept in numbered slots, of which the first are the inputs.
  using Slots = std::vector<std::size_t>;
  struct Call {
    std::shared_ptr<const Program> program;
    std::size_t instance;
    Slots inputs;
    Slots outputs;
    /// The values that nothing needs after this call.
    Slots dead{};
  };

  std::vector<Call> calls_;
  Slots outputs_;
  std::size_t slot_count_;
};

}  // namespace plait
