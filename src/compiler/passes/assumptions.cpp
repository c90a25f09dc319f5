#include "compiler/passes/assumptions.hpp"

#include "core/graph/dag.hpp"

namespace plait {

bool Assumptions::holds(const Tensor& condition) {
  const UntracedScope eagerly;
  answers_.push_back(weights_.get(condition, device_, "", std::identity{}));
  return answers_.back().item<bool>();
}

void Assumptions::attach_to(Plan& plan) const {
  for (const Tensor& answer : answers_)
    plan.buffers.push_back({.kind = Buffer::Kind::constant, .bytes = 1, .tensor = answer});
}

}  // namespace plait
