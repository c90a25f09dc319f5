// Inspecting a Model: listing and timing its launches, and checking them against reference kernels.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "model/outline.hpp"
#include "model/state.hpp"
#include "plait/autograd.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

Tensors run_reference(const Dag& graph, Tensors inputs) {
  const UntracedScope outside;
  const NoGrad no_grad;
  const ReferenceScope reference;
  const DeviceScope on_cpu{Device()};
  for (Tensor& x : inputs) x = map_tensors(x, [](const Tensor& y) { return y.to(Device()); });
  Dag opened{graph.inputs, graph.outputs};
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    if (!node.is_reading() && !node.has_data()) continue;
    opened.inputs.push_back(x);
    inputs.push_back((node.has_data() ? x : snapshot(node.source)).to(Device()));
  }
  return replay(opened, inputs);
}

/// See CheckReport::error. An infinity or a NaN must be matched exactly.
double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return std::numeric_limits<double>::infinity();
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      difference = std::max(difference, std::abs(got[i] - wanted[i]));
      magnitude = std::max(magnitude, std::abs(wanted[i]));
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return magnitude > 0 ? difference / magnitude : difference;
}

/// Restores the random state afterwards, so that the next run gets the same random numbers.
Tensors keeping_rng_state(const std::function<Tensors()>& run) {
  const std::uint64_t state = get_rng_state();
  Tensors results = run();
  set_rng_state(state);
  return results;
}

}  // namespace

PlanInfo Model::explain(const Tensors& inputs) const {
  const NoGrad no_grad;
  PlanInfo info;
  state_->run(state_->checked(inputs), {}, Engine::explainer(info));
  return info;
}

PlanInfo Model::profile(const Tensors& inputs, int runs) const {
  const NoGrad no_grad;
  PlanInfo info;
  state_->run(state_->checked(inputs), {}, Engine::explainer(info, runs));
  return info;
}

Tensors Model::reference(const Tensors& inputs) const {
  const Tensors values = state_->checked(inputs);
  return State::presented(run_reference(graph_for(definition(), values), values));
}

CheckReport Model::check(const Tensors& inputs, double tolerance) const {
  const NoGrad no_grad;
  const Tensors values = state_->checked(inputs);
  const Tensors expected = tensors_in(
      keeping_rng_state([&] { return run_reference(graph_for(definition(), values), values); }));
  Tensors last_nodes;
  const Tensors actual = tensors_in(keeping_rng_state([&] {
    return state_->run(
        values, {}, [&](const Stage& stage, const CompiledStage* plans, const Tensors& arguments) {
          last_nodes = stage.host ? Tensors() : stage.prefix.outputs;
          return plans->run(arguments);
        });
  }));
  CheckReport report;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = actual.size() == expected.size() ? error_of(actual[i], expected[i])
                                                          : std::numeric_limits<double>::infinity();
    if (error > tolerance && error > report.error)
      report.first_mismatch = describe(last_nodes.empty() ? actual[i] : last_nodes[i]);
    report.error = std::max(report.error, error);
  }
  if (!report.first_mismatch) return report;

  // Find the first wrong layer with a Plan that outputs every layer. That Plan fuses less, so it
  // may be correct; the wrong output itself is then reported.
  std::optional<LayerInfo> first;
  state_->run(
      values, {}, [&](const Stage& stage, const CompiledStage* plans, const Tensors& arguments) {
        const Dag& prefix = stage.prefix;
        const Dag opened{prefix.inputs, layers_of(prefix), {}, prefix.effects};
        const Tensors plain = keeping_rng_state([&] { return run_reference(opened, arguments); });
        const Tensors tuned = keeping_rng_state([&] {
          return Runner(state_->engine.plan_for(opened, device(), stage.changing)).run(arguments);
        });
        for (std::size_t i = 0; i < tuned.size() && !first; ++i) {
          if (error_of(tuned[i], plain[i]) > tolerance) first = describe(opened.outputs[i]);
        }
        return stage.host ? plans->run(arguments) : Tensors();
      });
  return {report.error, first ? first : report.first_mismatch};
}

}  // namespace plait
