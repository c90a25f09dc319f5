// From groups of nodes to launches.
#pragma once

#include "compiler/lowering/fuse.hpp"
#include "compiler/lowering/plan_builder.hpp"

namespace plait {

/// Emits the steps of all groups, in order.
void lower(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
           bool row_major_outputs);

/// The memory in which a group's result is needed next, if that is known. It is given the order
/// that would suit the group.
using FindHome = std::function<std::optional<Operand>(const Order&)>;

/// Lets the target lower a claimed group. Returns the nodes that are left for a Kernel.
Tensors lower_claimed(const Group& group, PlanBuilder& builder, const FindHome& find_home);

/// "convolution+add+relu"
std::string name_of(const Tensors& nodes);

}  // namespace plait
