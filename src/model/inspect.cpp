// Looking inside a Model: its layers, its launches, and how right they are.
#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/rewrite.hpp"
#include "core/variable.hpp"
#include "model/state.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// The ops that compute something from the inputs.
Tensors layers_of(const Graph& graph) {
  FixedNodes fixed(graph, true);
  Tensors nodes = topological_order(graph.outputs);
  std::erase_if(nodes,
                [&](const Tensor& x) { return x.node().op == nullptr || fixed.contains(x); });
  return nodes;
}

LayerInfo describe(const Tensor& x) {
  const Node& node = x.node();
  return {node.origin ? node.origin->name : "",
          std::string(node.op != nullptr ? node.op->name : "input"), x.shape(), x.dtype()};
}

Tensors run_plainly(const Graph& graph, Tensors inputs) {
  const UntracedScope outside;
  const NoGrad no_grad;
  const ReferenceScope plainly;
  const DeviceScope on_cpu{Device()};
  NodeMap<Tensor> leaves;
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    if (node.is_reading()) leaves.emplace(&node, snapshot(node.source).to(Device()));
    if (node.has_data()) leaves.emplace(&node, x.to(Device()));
  }
  for (Tensor& x : inputs) x = x.to(Device());
  return replay({graph.inputs, graph.outputs}, inputs, std::move(leaves));
}

/// As CheckReport::error. An infinity or a NaN must be matched by the same.
double error_of(const Tensor& actual, const Tensor& expected) {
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

}  // namespace

std::vector<LayerInfo> Model::layers(const Tensors& inputs) const {
  std::vector<LayerInfo> layers;
  std::ranges::transform(
      layers_of(*state_->specialized(state_->checked(inputs), Trace::Mode::evaluation)),
      std::back_inserter(layers), describe);
  return layers;
}

PlanInfo Model::explain(const Tensors& inputs) const {
  return state_->compiled(state_->checked(inputs))->runner.plan().info();
}

PlanInfo Model::profile(const Tensors& inputs, int runs) const {
  const Tensors values = state_->on_device(state_->checked(inputs));
  return state_->compiled(values)->runner.profile(values, runs);
}

Tensors Model::reference(const Tensors& inputs) const {
  return run_plainly(state_->definition.graph, state_->checked(inputs));
}

CheckReport Model::check(const Tensors& inputs, double tolerance) const {
  const NoGrad no_grad;
  const Tensors values = state_->on_device(state_->checked(inputs));
  const Tensors expected = reference(values);
  const Tensors actual = state_->compiled(values)->runner.run(values);
  const Graph graph = *state_->specialized(values, Trace::Mode::evaluation);
  CheckReport report;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = error_of(actual[i], expected[i]);
    if (error > tolerance && error > report.error)
      report.first_mismatch = describe(graph.outputs[i]);
    report.error = std::max(report.error, error);
  }
  if (!report.first_mismatch) return report;

  // A Plan that gives out every layer fuses less. If it is right, the output itself is named.
  const Graph opened{graph.inputs, layers_of(graph)};
  const Tensors plain = run_plainly(opened, values);
  const Tensors tuned = Runner(state_->plan_for(opened)).run(values);
  for (std::size_t i = 0; i < tuned.size(); ++i) {
    if (error_of(tuned[i], plain[i]) > tolerance)
      return {report.error, describe(opened.outputs[i])};
  }
  return report;
}

}  // namespace plait
