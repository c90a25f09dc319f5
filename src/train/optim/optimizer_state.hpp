// What the copies of an Optimizer share.
#pragma once

#include <map>

#include "plait/optim.hpp"

namespace plait::optim {

inline DType working_dtype(const Tensor& parameter) {
  return is_half(parameter.dtype()) ? DType::float32 : parameter.dtype();
}

/// load_state_dict() for an object whose state is a few scalars. Assigns each variable the entry of
/// the same name in `state`. Nothing changes if it throws.
void load_scalars(std::string_view owner, const TensorMap& variables, const TensorMap& state);

class Averager;

struct Optimizer::State : std::enable_shared_from_this<State> {
  struct Slot {
    Tensor cell;
    double initial;
  };

  struct StepOptions {
    /// A bool scalar. If it is defined and false, the step changes nothing.
    Tensor wanted{};
    /// False if the gradients include those of the regularisers already.
    bool regularizes = true;
  };

  void step(const StepOptions& options);
  void assign_lr(const Tensor& value) const;
  /// Moves the state to the parameters' devices, since a model may be moved after its optimiser was
  /// made.
  void follow_parameters() const;
  const Tensor& slot(std::size_t index, std::string_view name, double initial);

  Tensors parameters;
  Rule rule;
  /// Both are float64. The step counts of all parameters form one vector, so that values derived
  /// from them take one small kernel, not one for each parameter.
  Tensor lr;
  Tensor steps;
  std::vector<std::map<std::string, Slot, std::less<>>> slots;
  /// The learning rate when the first schedule was attached.
  std::optional<double> initial_lr;
  /// Whether the rate has been set or loaded since the optimiser was made.
  bool was_given_lr = false;
  /// Set by a DistributedOptimizer.
  std::shared_ptr<Averager> averager;

  /// For minimize(): the learning rate, if it is a node, and the slot variables that it has made,
  /// keyed by the id of their parameter and by their name.
  Tensor lr_node;
  std::map<std::pair<std::uint64_t, std::string>, Tensor> graph_slots;
};

}  // namespace plait::optim
