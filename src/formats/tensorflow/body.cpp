#include "formats/tensorflow/body.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/support/names.hpp"
#include "formats/common/rules.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"
#include "session/subgraphs.hpp"

namespace plait::tensorflow {
namespace {

bool has_controls(const proto::NodeDef& def) {
  return !def.input().empty() && Reference(*def.input().rbegin()).is_control;
}

/// The output of a node that only forwards x. A variable handle is forwarded as it is, so that each
/// consumer reads the variable when it runs. So is a string.
Tensor passed_on(const Operation& n, const Tensor& x, bool is_own_node) {
  const bool is_handle = n.def.op().starts_with("Ref") || n.attr("T").type() == proto::DT_RESOURCE;
  if (is_opaque(x) || (is_op(x, variable_op) && is_handle)) return x;
  return has_controls(n.def) || (is_own_node && !is_op(x, variable_op)) ? identity(x) : x;
}

Tensor constant_of(const Operation& n, Allowance& room) {
  const proto::Tensor& stored = n.attr("value").tensor();
  if (stored.dtype() != proto::DT_STRING) return constant(tensor_from(stored, room));
  return texts({}, {stored.string_val().begin(), stored.string_val().end()});
}

Tensor placeholder_of(const Operation& n, int producer) {
  // Up to this version of the format, an empty shape meant any shape.
  constexpr int last_without_scalars = 21;
  if (n.attr("dtype").type() == proto::DT_STRING) return texts({}, {});
  std::optional<Shape> shape = n.has("shape") ? shape_from(n.attr("shape").shape()) : std::nullopt;
  if (producer <= last_without_scalars && shape == Shape()) shape.reset();
  return placeholder(n.dtype("dtype"), shape);
}

Tensor variable_of(const Operation& n, TensorMap& handles) {
  const Type type{n.dtype("dtype"),
                  shape_from(n.attr("shape").shape()).value_or(Shape{unknown_dim})};
  if (!type.is_static()) fail("a variable must have a shape that is known in full");
  const std::string& shared = n.attr("shared_name").s();
  const bool is_shared = n.def.op() == "VarHandleOp" && !shared.empty();
  if (is_shared && handles.contains(shared)) return handles.at(shared);
  Tensor variable = get_default_graph().state().add(variable_op, {}, type);
  if (is_shared) handles.emplace(shared, variable);
  return variable;
}

/// Gives x the shape that TensorFlow inferred, if the file states it and x has no rank yet.
void learn_shape(const Tensor& x, const Operation& n, int index) {
  const auto& shapes = n.attr("_output_shapes").list().shape();
  Type& type = x.node().type;
  if (type.ranked || index >= shapes.size() || is_sequence(x) || !has_value(x) ||
      is_source(x.node()))
    return;
  if (const std::optional<Shape> shape = shape_from(shapes[index])) type = {type.dtype, *shape};
}

}  // namespace

std::size_t cost_of(const NodeDefs& nodes) {
  // The memory that a node takes in a Graph. The minimum budget of a file then allows 250,000
  // nodes.
  constexpr std::size_t bytes_per_node = 4096;
  std::size_t bytes = bytes_per_node;
  for (const proto::NodeDef& def : nodes) bytes += bytes_per_node + def.ByteSizeLong();
  return bytes;
}

Body::Body(Context& context, const NodeDefs& nodes, TensorMap arguments)
    : context_(context),
      nodes_(nodes),
      arguments_(std::move(arguments)),
      schedule_(nodes),
      outputs_(nodes.size()),
      serves_saver_(nodes.size()) {
  context.room.spend(cost_of(nodes));
  for (const proto::NodeDef& def : nodes) {
    const proto::AttrValue* own = find_attribute(def, own_name_attribute);
    names_.push_back(get_default_graph().state().reserve(Naming::current().prefix +
                                                         (own != nullptr ? own->s() : def.name())));
    context.room.spend(names_.back().size());
  }
  for (const int i : schedule_.order) import_node(i);
}

Tensor Body::value(std::string_view text) const {
  const Reference reference(text);
  const std::optional<int> source = schedule_.find(text);
  if (!source) {
    if (const auto given = arguments_.find(reference.node); given != arguments_.end())
      return given->second;
    fail("there is no node \"{}\"", reference.node);
  }
  const Tensors& outputs = outputs_[*source];
  const std::size_t index = reference.is_control ? 0 : position_of(nodes_[*source], reference);
  if (index >= outputs.size()) fail("the node \"{}\" has no output {}", reference.node, index);
  return outputs[index];
}

Tensors Body::unused_outputs() const {
  Tensors ends;
  for (int i = 0; i < nodes_.size(); ++i) {
    if (!schedule_.steps[i].is_used && schedule_.steps[i].guards.empty())
      ends.push_back(outputs_[i][0]);
  }
  return ends;
}

/// Whether the node only marks the start of a branch, of a loop's condition or of its body.
bool Body::is_pivot(int i) const {
  const proto::NodeDef& def = nodes_[i];
  if (const auto& join = schedule_.steps[i].join)
    return is_a(def, "Merge") && schedule_.constructs[join->first].is_loop;
  if (!is_a(def, "Identity") || def.input_size() != 1) return false;
  const std::optional<int> source = schedule_.find(def.input(0));
  return source && is_a(nodes_[*source], "Switch");
}

void Body::import_node(int i) {
  const proto::NodeDef& def = nodes_[i];
  GraphState& graph = get_default_graph().state();
  const NamingScope apart;
  Naming& naming = Naming::current();
  naming.prefix = names_[i] + '/';
  const OriginScope origin(
      std::make_shared<const Origin>(Origin{names_[i], def.op(), context_.file_name}));

  // A constant drops the control dependencies that only place it in a branch or a call, so that it
  // stays a constant.
  const bool is_constant = def.op() == "Const";
  if (is_constant) naming.after.clear();
  serves_saver_[i] = context_.depth == 0 && context_.meta.has_saver_def() &&
                     Reference(context_.meta.saver_def().filename_tensor_name()).node == def.name();
  Operation n(def, {});
  try {
    for (const std::string& input : def.input()) {
      const std::optional<int> source = schedule_.find(input);
      if (source && serves_saver_[*source]) serves_saver_[i] = true;
      // This is the back edge of a loop.
      if (source && outputs_[*source].empty()) continue;
      if (!Reference(input).is_control) {
        n.inputs.push_back(serves_saver_[i] ? value(fmt::format("^{}", Reference(input).node))
                                            : value(input));
      } else if (!is_constant || !source || !is_pivot(*source)) {
        naming.after.push_back(graph.admit(value(input)));
      }
    }
  } catch (const Error& error) {
    fail_at(OriginScope::current().get(), error.what());
  }

  const std::uint64_t first = Node().id;
  makers_.emplace(first, i);
  Tensors outputs = translate(i, n);
  if (outputs.empty()) outputs.push_back(group({}));
  for (int k = 0; k < std::ssize(outputs); ++k) {
    Tensor& x = outputs[k];
    const auto is_same = std::bind_front(same_node, x);
    const bool is_new = is_node(x) && x.node().id > first &&
                        std::none_of(outputs.begin(), outputs.begin() + k, is_same);
    const bool is_alias =
        !is_new && is_node(x) &&
        (is_op(x, variable_op) || is_opaque(x) || is_a(def, "Switch") || is_a(def, "Enter"));
    if (!is_new && !is_alias) x = identity(x);
    const std::string name = k == 0 ? names_[i] : graph.reserve(fmt::format("{}:{}", names_[i], k));
    is_alias ? graph.alias(x, name) : graph.rename(x, name);
    if (!is_alias) learn_shape(x, n, k);
  }
  outputs_[i] = std::move(outputs);
}

Tensors Body::refuse(int i, const Operation& n, const std::string& feature) {
  // TensorFlow adds these to each variable, for its own use.
  if (!is_among(n.def.op(), {"VarIsInitializedOp", "IsVariableInitialized"}))
    context_.unsupported.add(feature, names_[i]);
  constexpr std::size_t most_outputs = 1 << 16;
  Tensors outputs;
  do {
    outputs.push_back(unsupported(n, outputs.size(), "plait does not support " + feature));
  } while (outputs.size() < std::min(schedule_.steps[i].outputs_used, most_outputs));
  return outputs;
}

Tensors Body::translate(int i, const Operation& n) try {
  const std::string& op = n.def.op();
  if (serves_saver_[i]) {
    return {get_default_graph().state().add(
        unsupported_op, {}, no_value_type,
        {{"message",
          std::string("it is part of TensorFlow's saver; use a Session's save() and restore()")}})};
  }
  if (find_custom_rule(Source::tensorflow, op))
    return outputs_of(n, std::max<std::size_t>(schedule_.steps[i].outputs_used, 1));
  if (op == "Const") return {constant_of(n, context_.room)};
  if (is_among(op, {"Placeholder", "PlaceholderV2"}))
    return {placeholder_of(n, context_.meta.graph_def().versions().producer())};
  if (is_among(op, {"Variable", "VariableV2", "VarHandleOp"}))
    return {variable_of(n, context_.handles)};
  if (Tensors outputs = flow(i, n); !outputs.empty()) return outputs;
  if (std::optional<Tensors> outputs = functional_outputs(context_, n)) return std::move(*outputs);
  if (find_rule(op) == nullptr) return refuse(i, n, op);
  if (std::ranges::any_of(n.inputs, is_opaque) &&
      !is_among(op, {"Print", "PrintV2", "StringFormat", "Assert"}))
    return refuse(i, n, op + " on values that are not numbers");
  return outputs_of(n, 1);
} catch (const Error& error) {
  const std::string_view reason = error.what();
  return refuse(
      i, n, fmt::format("this use of {} ({})", n.def.op(), reason.substr(0, reason.find('\n'))));
}

/// The outputs of the ops that forward values: Identity and TensorFlow 1's control flow. Empty for
/// any other op.
Tensors Body::flow(int i, const Operation& n) {
  const proto::NodeDef& def = n.def;
  if (is_a(def, "Identity") || is_a(def, "NextIteration") || is_a(def, "LoopCond"))
    return {passed_on(n, n[0], true)};
  if (is_a(def, "Enter")) return {passed_on(n, n[0], false)};
  if (is_a(def, "Switch")) return Tensors(2, passed_on(n, n[0], false));
  if (def.op() == "IdentityN") return n.inputs;
  if (def.op() == "PlaceholderWithDefault" && is_opaque(n[0])) return {n[0]};
  if (!is_a(def, "Merge") && !is_a(def, "Exit")) return {};

  const auto& join = schedule_.steps[i].join;
  if (!join) fail("it belongs to no cond and no while_loop");
  const Construct& construct = schedule_.constructs[join->first];
  if (is_a(def, "Exit")) return {identity(results_of(join->first)[join->second])};
  if (construct.is_loop)
    return {add_loop_value(get_default_graph(), {n[0].dtype(), {}, false, n[0].node().type.kind})};
  const bool is_false_first = construct.joins[join->second].first == def.input(0);
  return {identity(results_of(join->first)[join->second]),
          astype(value(construct.predicate) == is_false_first, DType::int32)};
}

const Tensors& Body::results_of(std::size_t place) {
  if (const auto known = results_.find(place); known != results_.end()) return known->second;
  const Construct& construct = schedule_.constructs[place];
  const auto under = [&](Guard::Kind kind) {
    return [this, guard = Guard{construct.name, kind}](const Node& node) {
      const auto later = makers_.upper_bound(node.id);
      return later != makers_.begin() &&
             schedule_.steps[std::prev(later)->second].guards.contains(guard);
    };
  };
  Tensors firsts;
  Tensors seconds;
  Tensors values;
  for (const auto& [merge, first, second] : construct.joins) {
    firsts.push_back(value(first));
    seconds.push_back(value(second));
    if (construct.is_loop) values.push_back(outputs_[merge][0]);
  }
  const Tensor predicate = value(construct.predicate);
  const auto add = [&](const std::vector<std::size_t>& joins) {
    const auto of = [&](const Tensors& all) {
      Tensors some;
      for (const std::size_t join : joins) some.push_back(all[join]);
      return some;
    };
    using enum Guard::Kind;
    if (!construct.is_loop)
      return add_cond(predicate, {{}, of(seconds), under(if_true)},
                      {{}, of(firsts), under(if_false)});
    return add_while(scalar_tensor(std::numeric_limits<std::int64_t>::max(), DType::int64),
                     of(firsts), {of(values), {predicate}, under(loop)},
                     {of(values), of(seconds), under(loop)});
  };

  // TensorFlow computes only those results of a cond or a loop that are needed. So results that
  // plait cannot compute, such as those added to a loop for its gradient, must not block the
  // others.
  std::vector<std::size_t> joins(firsts.size());
  std::iota(joins.begin(), joins.end(), 0);
  Tensors results = add(joins);
  Tensors sources = firsts;
  std::ranges::copy(seconds, std::back_inserter(sources));
  for (Tensors lost; !context_.unsupported.empty();) {
    const auto broken = broken_nodes(sources, lost);
    const auto is_broken = [&](std::size_t join) {
      if (!broken.contains(&firsts[join].node()) && !broken.contains(&seconds[join].node()))
        return false;
      if (construct.is_loop) lost.push_back(values[join]);
      return true;
    };
    if (std::erase_if(joins, is_broken) == 0) break;
  }
  if (!joins.empty() && joins.size() < results.size()) {
    const Tensors sound = add(joins);
    for (std::size_t i = 0; i < joins.size(); ++i) results[joins[i]] = sound[i];
  }
  return results_[place] = std::move(results);
}

}  // namespace plait::tensorflow
