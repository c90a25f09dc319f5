// The ops that only a Graph has. They have no rules: lowering.cpp replaces them with other ops.
#pragma once

#include <span>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "plait/graph.hpp"

namespace plait {

extern const Op placeholder_op, variable_op;
/// (): a loop variable, as the loop's condition and body see it.
extern const Op loop_value_op;
/// (value)
extern const Op constant_op;
/// (fallback)
extern const Op default_op;
/// (inputs...; message): an imported node that plait cannot run.
extern const Op unsupported_op;

enum class Change : std::uint8_t { set, add, subtract };
/// (variable, value; change, initial)
extern const Op assign_op;

// These have no value.
/// (nodes...)
extern const Op group_op;
/// (nodes...): a group that counts as an assignment, so the nodes after it read the current values
/// of variables, not those from the start of the run.
extern const Op barrier_op;
/// (variable): the initialiser of a variable that always has a value.
extern const Op noop_initializer_op;
/// (data...; message)
extern const Op print_op;
/// (condition, data...; message)
extern const Op assert_op;

// These give a sequence.
/// (predicate, the captures of each subgraph in order; .subgraphs)
extern const Op cond_op;
/// (maximum iterations, initial values..., the captures of each subgraph in order; .subgraphs). The
/// subgraphs are the condition and the body.
extern const Op while_op;
/// (ys..., xs..., [a weight for each y]; ys, xs)
extern const Op gradients_op;

inline const Type no_value_type{.dtype = DType::bool_, .ranked = false};
bool has_value(const Tensor& node);
/// Whether its value is an input of a run, not computed by it. Such a node has no control inputs.
bool is_source(const Node& node);
inline bool is_effect(const Node& node) { return node.op == &print_op || node.op == &assert_op; }

/// x if it is a variable, or else the variable that it assigns. Throws if it is neither.
const Tensor& variable_behind(const Tensor& x, std::string_view need);
/// Puts a variable into its graph's collections.
void register_variable(const Tensor& variable, bool trainable);
/// `assignment` is a node of assign_op, or is undefined for a variable that always has a value.
void set_initializer(const Tensor& variable, Tensor assignment);
/// A Variable named `name`, with no scope prefix.
Tensor unscoped_variable(const Tensor& initial, const std::string& name, bool trainable);

/// A node of barrier_op.
Tensor barrier_after(const Tensors& nodes);

inline Tensors appended(Tensors first, std::span<const Tensor> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace plait
