#include "compiler/driver.hpp"

#include "compiler/draws.hpp"
#include "compiler/lower.hpp"
#include "compiler/passes.hpp"
#include "core/environment.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

Graph shown(std::string_view stage, Graph graph) {
  if (debugging()) fmt::print(stderr, "{}:\n{}", stage, to_string(graph));
  return graph;
}

}  // namespace

void require_static(const Graph& graph) {
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    if (node.type.is_static()) continue;
    fail_at(node.origin.get(), fmt::format("{}: its shape depends on the elements of a tensor, "
                                           "which a compiled graph cannot follow",
                                           node.op != nullptr ? node.op->name : "input"));
  }
}

Graph specialize(const Graph& graph, const Tensors& inputs, Trace::Mode mode) {
  Trace trace(mode);
  const GradMode recording(true);
  const DeviceScope constants_on{Device()};
  const Graph replayed = shown("replayed", trace.finish(inputs, replay(graph, inputs)));
  require_static(replayed);
  return shown("raised", raise_patterns(replayed));
}

Plan make_plan(Graph graph, Target& target, const PlanOptions& options) {
  const UntracedScope outside;
  const NoGrad no_grad;
  const DetectAnomaly unchecked(false);
  const std::size_t draws = hoist_draws(graph);
  FixedNodes fixed(graph, options.weights != nullptr);
  Graph folded = shown("simplified", fold_scales(simplify(graph), fixed));
  if (target.info().is_gpu) folded = shown("merged", merge_products(folded, fixed));
  const Graph primitive = shown("decomposed", decompose(folded, fixed, target, options.precision));
  const std::vector<Group> groups = fuse(primitive, fixed, target.limits(), [&](const Tensor& x) {
    return is_claimed(x, target, options.precision);
  });
  PlanBuilder builder(primitive, fixed, target, options);
  lower(primitive, groups, builder, options.row_major_outputs);
  Plan plan = std::move(builder).finish();
  plan.draws = draws;
  return plan;
}

}  // namespace plait
