// Eager execution: each op is a Plan of its own.
#include "compiler/target.hpp"

#include "compiler/cache.hpp"
#include "compiler/driver.hpp"
#include "compiler/runner.hpp"

namespace plait {
namespace {

/// Enough for all the distinct ops of a large model's forward and backward pass.
constexpr std::size_t most_eager_plans = 4096;
/// So many Plans cannot each keep a large arena.
constexpr std::size_t most_idle_bytes = 64 << 10;

Cache<Runner>& eager_plans() {
  // Never destroyed, since a device's driver may be gone by then.
  static auto* plans = new Cache<Runner>(most_eager_plans);
  return *plans;
}

}  // namespace

void Target::evaluate(const Tensor& node) {
  const UntracedScope outside;
  Node& result = node.node();
  Key key;
  key << this << result.op << result.attributes;
  Tensors inputs;
  PlanOptions options{.device = result.device, .row_major_outputs = false};
  for (const Tensor& x : result.inputs) {
    inputs.push_back(as_plan_input(x, result.device));
    options.input_strides.push_back(plan_strides(inputs.back()));
    key << x.dtype() << x.shape() << options.input_strides.back();
  }

  std::shared_ptr<Runner> runner = eager_plans().find(key);
  if (!runner) {
    Graph graph;
    for (const Tensor& x : inputs)
      graph.inputs.push_back(make_placeholder(x.node().type, result.device));
    const OriginScope of_any_node(nullptr);
    graph.outputs = {apply(*result.op, graph.inputs, result.attributes)};
    runner = eager_plans().insert(
        key, std::make_shared<Runner>(make_plan(graph, *this, options), most_idle_bytes));
  }
  result.data = runner->run(inputs).front().node().data;
}

}  // namespace plait
