// A Plan needs all its shapes. Where one depends on computed data, a graph is cut into stages, and
// the next is compiled once the last has run.
#pragma once

#include <memory>

#include "core/graph/script.hpp"

namespace plait {

/// A graph that has yet to be specialised.
class Program {
 public:
  explicit Program(const Dag& graph);

  /// Whether the elements of `x`, as input `i`, are a constant of its specialisations.
  [[nodiscard]] bool is_decided_by(std::size_t i, const Tensor& x) const;
  /// Whether all that a specialisation rests on is known of the inputs.
  [[nodiscard]] bool can_specialize(const Tensors& inputs) const;
  /// Equal for inputs that share a specialisation.
  [[nodiscard]] Key signature_of(const Tensors& inputs) const;

  const Script script;

 private:
  enum class Decides : std::uint8_t { nothing, through_arithmetic, directly };

  /// Its address could recur, and this cannot.
  std::uint64_t id_;
  std::vector<Decides> decides_;
};

struct Stage {
  /// All that has known shapes, with its patterns raised. It takes the tensors_in() the inputs.
  Dag front;
  /// What runs op by op after that, if anything is left. It takes the inputs of `front`, and then
  /// its outputs.
  std::optional<Script> host{};
  /// What takes the outputs of `host`, if anything.
  std::shared_ptr<const Program> rest{};
};

/// Replays the program on stand-ins for `inputs`, so that shape arithmetic is folded away.
Stage specialize(const Program& program, const Tensors& inputs, Device device, Trace::Mode mode);

}  // namespace plait
