// From groups of nodes to launches.
#pragma once

#include "compiler/fuse.hpp"
#include "compiler/plan_builder.hpp"

namespace plait {

/// Emits the steps of all groups, in order.
void lower(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
           bool row_major_outputs);

/// Lets the target lower a claimed group. Returns the nodes that are left for a Kernel.
Tensors lower_claimed(const Group& group, PlanBuilder& builder);

/// "convolution+add+relu"
std::string name_of(const Tensors& nodes);

}  // namespace plait
