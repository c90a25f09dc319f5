// From groups of nodes to launches.
#pragma once

#include "compiler/lowering/fuse.hpp"
#include "compiler/lowering/plan_builder.hpp"

namespace plait {

/// Emits the steps of all groups, in order.
void lower(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
           bool row_major_outputs);

/// Returns the final destination of a group's result, such as its place in a concat or a variable,
/// if there is one. The argument is the axis order that suits the group.
using FindDestination = std::function<std::optional<Operand>(const Order&)>;

/// Lets the target lower a claimed group. Returns the nodes that are left for a Kernel.
Tensors lower_claimed(const Group& group, PlanBuilder& builder,
                      const FindDestination& find_destination);

/// The name of a launch, such as "convolution+add+relu".
std::string name_of(const Tensors& nodes);

}  // namespace plait
