#include "compiler/driver.hpp"

#include "compiler/lowering/lower.hpp"
#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/draws.hpp"
#include "compiler/passes/passes.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/convert.hpp"
#include "plait/autograd.hpp"

namespace plait {

Dag shown(std::string_view stage, Dag graph) {
  if (debugging()) fmt::print(stderr, "{}:\n{}", stage, to_string(graph));
  return graph;
}

void require_precision(std::string_view subject, std::optional<DType> dtype) {
  if (dtype && dtype != DType::float32 && !is_half(*dtype))
    fail("{} can run in float32, float16 or bfloat16, but not in {}", subject, to_string(*dtype));
}

Plan make_plan(Dag graph, Target& target, const PlanOptions& options) {
  const UntracedScope outside;
  const NoGrad no_grad;
  const DetectAnomaly unchecked(false);
  const std::size_t draws = hoist_draws(graph);
  FixedNodes fixed(graph, options.weights != nullptr);
  for (const Tensor& variable : options.unfolded) fixed.exclude(variable);
  ClaimedNodes claimed(target, options.precision);
  Assumptions assumptions(options.weights, options.device, options.block);
  const Dag simple =
      raise_integer_layers(simplify(narrow_rows(sink_permutes(graph))), fixed, assumptions, target);
  Dag folded = shown("simplified", fold_scales(simple, fixed, assumptions, options.precision));
  if (target.limits().gains_from_merging)
    folded = shown("merged", merge_moments(merge_matmuls(folded, fixed)));
  const Dag primitive = shown("decomposed", hoist_exchanges(decompose(folded, fixed, claimed)));
  const std::vector<Group> groups = fuse(primitive, fixed, claimed);
  PlanBuilder builder(primitive, fixed, claimed, target, options);
  lower(primitive, groups, builder, options.row_major_outputs);
  Plan plan = std::move(builder).finish();
  plan.draws = draws;
  assumptions.attach_to(plan);
  if (options.weights != nullptr) options.weights->trim();
  return plan;
}

}  // namespace plait
