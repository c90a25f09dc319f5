// The ops that only a Graph has. They have no rules: lowering.cpp puts other ops in their place.
#pragma once

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "plait/graph.hpp"

namespace plait {

extern const Op placeholder_op, variable_op;
/// (): what a loop's functions see of one of its values.
extern const Op loop_value_op;
/// (value)
extern const Op constant_op;
/// (fallback)
extern const Op default_op;
/// (inputs...; message): a node of a file that plait cannot run.
extern const Op unsupported_op;

enum class Change : std::uint8_t { set, add, subtract };
/// (variable, value; change, initial)
extern const Op assign_op;

// These have no value.
/// (nodes...)
extern const Op group_op;
/// (nodes...): a group that counts as an assignment, so what follows it reads variables in its
/// turn.
extern const Op turn_op;
/// (variable): the initialiser of a variable that always has a value.
extern const Op keep_op;
/// (data...; message)
extern const Op print_op;
/// (condition, data...; message)
extern const Op assert_op;

// These give a sequence.
/// (predicate, the captures of each subgraph in turn; .subgraphs)
extern const Op cond_op;
/// (most iterations, initial values..., the captures of each subgraph in turn; .subgraphs). The
/// subgraphs are the condition and the body.
extern const Op while_op;
/// (ys..., xs..., [a weight for each y]; ys, xs)
extern const Op gradients_op;

inline const Type no_value_type{.dtype = DType::bool_, .ranked = false};
bool has_value(const Tensor& node);
/// Whether its value is given to a run, and not computed by it. Nothing orders such a node.
bool is_source(const Node& node);

/// The variable that x is, or that it passes on. Throws if there is none.
const Tensor& variable_behind(const Tensor& x, std::string_view need);
/// Puts a variable into its graph's collections.
void enrol_variable(const Tensor& variable, bool trainable);
/// `assignment` is a node of assign_op, or is undefined for a variable that always has a value.
void set_initializer(const Tensor& variable, Tensor assignment);
/// A Variable, whose name is `name` with no scope before it.
Tensor unscoped_variable(const Tensor& initial, const std::string& name, bool trainable);

/// A node of turn_op.
Tensor turn_after(const Tensors& nodes);

}  // namespace plait
