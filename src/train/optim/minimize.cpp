// Optimisers in a Graph. An update rule runs once, on the graph's nodes, and so builds the update.
#include <algorithm>

#include "core/tensor/variable.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/optim/regularization.hpp"

namespace plait::optim {

/// Whether the rule reads the step count. If it does not, a graph needs no counter.
bool Optimizer::counts_steps() const {
  Tensor cell = variable(zeros(1, {.device = Device()}));
  Trace trace(Trace::Mode::deferred);
  const Tensor counts = make_placeholder({DType::float32, {1}});
  Step step([&](std::string_view, double) { return cell; }, 0, counts);
  step.value = step.gradient = step.lr = read(cell);
  step.count = counts;
  return std::ranges::any_of(topological_order(trace.finish({}, {state_->rule(step)}).roots()),
                             std::bind_front(same_node, counts));
}

Gradients Optimizer::compute_gradients(const Tensor& loss, const Tensors& var_list) const {
  const Graph graph = graph_of(required_node(loss, "minimize"));
  Tensors variables = var_list.empty() ? state_->parameters : var_list;
  if (variables.empty()) variables = graph.get_collection(trainable_key);
  if (variables.empty()) fail("minimize: the graph has no trainable variables");
  Tensors terms{loss};
  for (Tensor& x : variables) {
    x = graph.state().admit(x);
    if (is_regularized(x)) terms.push_back(penalty_of(x));
  }
  Gradients pairs;
  for (const Tensor& gradient : gradients(terms, variables))
    pairs.emplace_back(gradient, variables[pairs.size()]);
  return pairs;
}

Tensor Optimizer::apply_gradients(const Gradients& gradients, const Tensor& global_step,
                                  const std::string& name) const {
  if (is_distributed())
    fail("minimize: a DistributedOptimizer serves step() and fit(), not graphs");
  Tensors nodes;
  for (const auto& [gradient, variable] : gradients) {
    if (is_node(gradient)) nodes.push_back(gradient);
    if (gradient.defined() && is_node(variable)) nodes.push_back(variable);
  }
  if (nodes.empty()) fail("minimize: no variable has a gradient; the loss depends on none of them");
  const Graph graph = graph_of(nodes.front());
  std::erase_if(nodes, [](const Tensor& x) { return is_op(x, variable_op); });

  const NamingScope restore_naming;
  Naming& naming = Naming::current();
  naming.graph = graph;
  const std::string whole = graph.state().reserve(naming.prefix + (name.empty() ? "train" : name));
  naming.prefix = whole + '/';
  const auto slot = [&](const Tensor& owner, const std::string& full, const Shape& shape,
                        DType dtype, double initial) {
    Tensor& known = state_->graph_slots[{owner.node().id, full}];
    if (!known.defined())
      known = unscoped_variable(broadcast_to(scalar_tensor(initial, dtype), shape), full, false);
    return known;
  };

  const Tensor lr = state_->lr_node.defined() ? identity(state_->lr_node, "lr")
                                              : graph.state().share(state_->lr, "lr", false);
  if (state_->lr_node.defined()) nodes.push_back(lr);
  naming.after = {barrier_after(nodes)};
  const bool counts = counts_steps();
  Tensors updates;
  for (const auto& [gradient, given] : gradients) {
    if (!gradient.defined()) continue;
    const Tensor variable = variable_behind(graph.state().admit(given), "apply_gradients");
    const std::string& own = name_of(variable);
    const DType dtype = working_dtype(variable);
    std::optional<DeviceScope> on_its_device;
    if (const std::optional<Device>& device = variable.node().origin->device)
      on_its_device.emplace(*device);

    const SymbolScope ordered(&graph.state());
    const Tensor steps =
        counts ? assign_add(slot(variable, own + "/steps", {1}, DType::int64, 0), 1) : Tensor();
    Step step(
        [&](std::string_view part, double initial) {
          return slot(variable, fmt::format("{}/{}", own, part), variable.shape(), dtype, initial);
        },
        0, counts ? astype(steps, dtype) : steps);
    step.value = astype(variable, dtype);
    step.gradient = astype(gradient, dtype);
    step.lr = astype(lr, dtype);
    if (counts) step.count = reshape(astype(steps, dtype), {});
    updates.push_back(assign(variable, constrained(variable, state_->rule(step)), "update_" + own));
  }
  if (global_step.defined()) {
    const ControlDependencies after_updates(updates);
    updates.push_back(assign_add(global_step, 1));
  }
  naming.after.clear();
  Tensor all = group(updates);
  graph.state().rename(all, whole);
  return all;
}

Tensor Optimizer::minimize(const Tensor& loss, const MinimizeOptions& options) const {
  return apply_gradients(compute_gradients(loss, options.var_list), options.global_step,
                         options.name);
}

}  // namespace plait::optim
