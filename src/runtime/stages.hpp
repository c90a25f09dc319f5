// A Plan needs all its shapes. Where one depends on computed data, a graph is cut into stages, and
// each is specialised once the one before it has run.
#pragma once

#include <memory>

#include "core/graph/script.hpp"

namespace plait {

struct BlockWeights;

/// A graph that has yet to be specialised for its inputs.
class Program {
 public:
  explicit Program(const Dag& graph, std::shared_ptr<const BlockWeights> block_weights = {},
                   std::vector<std::size_t> donated_inputs = {});

  /// Whether the elements of `x`, as input `i`, decide a shape or a branch. They are then constants
  /// of the specialised graph.
  [[nodiscard]] bool is_decided_by(std::size_t i, const Tensor& x) const;
  /// Whether all shapes of the inputs are known, and the elements of those that decide.
  [[nodiscard]] bool can_specialize(const Tensors& inputs) const;
  /// Equal for inputs that share a specialisation.
  [[nodiscard]] Key signature_of(const Tensors& inputs) const;

  const Script script;
  /// Set if it is a repeated block.
  const std::shared_ptr<const BlockWeights> block;
  /// As in PlanOptions. Such a Program has one stage.
  const std::vector<std::size_t> donated;

 private:
  enum class Decides : std::uint8_t { nothing, through_arithmetic, directly };

  /// Unlike its address, this is never reused.
  std::uint64_t id_;
  std::vector<Decides> decides_;
};

struct Stage {
  /// The static prefix: all nodes whose shapes are known, with their patterns raised. It takes the
  /// tensors_in() the inputs.
  Dag prefix;
  /// What then runs op by op, if anything is left. It takes the prefix's inputs, then its outputs.
  std::optional<Script> host{};
  /// What takes the outputs of `host`, if anything.
  std::shared_ptr<const Program> rest{};

  Device device{};
  /// The conditions under which the trace that gave this stage is valid.
  std::vector<Trace::Guard> guards{};
  /// The variables that are expected to change from call to call, and so are not worth folding.
  Tensors changing{};
  /// Those of its Program.
  std::shared_ptr<const BlockWeights> block{};
  std::vector<std::size_t> donated{};
};

/// Adds the elements of an input that decides a shape to a signature.
void sign_elements(Key& key, const Tensor& x);

/// Placeholders like `inputs`, except for copies of those whose elements decide a shape.
Tensors placeholders_for(const Program& program, const Tensors& inputs, Device device);

/// The first stage of `graph`, which `trace` has recorded.
Stage first_stage(const Dag& graph, const Trace& trace, Device device);

/// Replays the program on placeholders for `inputs`, so that shape arithmetic is folded away.
Stage specialize(const Program& program, const Tensors& inputs, Device device, Trace::Mode mode);

}  // namespace plait
