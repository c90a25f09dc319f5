#include "formats/tensorflow/export/graph_builder.hpp"

#include <algorithm>
#include <set>

#include "core/support/names.hpp"
#include "core/tensor/sequence.hpp"
#include "formats/common/batch_samples.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/file.hpp"

namespace plait::tensorflow {
namespace {

using Body = std::shared_ptr<const Dag>;

/// The nearest name that TensorFlow allows.
std::string valid_name(std::string name) {
  const auto is_invalid = [](unsigned char c) {
    return std::isalnum(c) == 0 && std::string_view("./_-").find(c) == std::string_view::npos;
  };
  std::ranges::replace_if(name, is_invalid, '_');
  if (name.empty() || (std::isalnum(static_cast<unsigned char>(name[0])) == 0 && name[0] != '.'))
    name.insert(0, ".");
  return name;
}

proto::NodeDef def_for(std::string_view op, DType dtype,
                       const std::vector<TfAttribute>& tf_attributes = {}) {
  return def_of(foreign(op, {make_placeholder({dtype})}, tf_attributes));
}

}  // namespace

void GraphBuilder::add(const std::string& name, const Tensor& x) {
  TfOutput value = write(x);
  const bool is_taken =
      value.port != 0 || nodes_[value.node].def.op() == "Merge" || named_.contains(value.node);
  if (is_taken) value = add_node({.def = def_for("Identity", x.dtype()), .inputs = {value}});
  named_.emplace(value.node, name);
}

GraphBuilder::TfOutput GraphBuilder::write(const Tensor& x) {
  const auto is_leaf = [this](const Node& node) {
    return node.has_data() || values_.contains(node.id);
  };
  for (const Tensor& each : topological_order({x}, is_leaf)) {
    if (!values_.contains(each.node().id)) values_.emplace(each.node().id, write_node(each));
  }
  const TfOutputs& values = values_.at(x.node().id);
  return values.empty() ? TfOutput() : values.front();
}

GraphBuilder::TfOutputs GraphBuilder::write_node(const Tensor& x) {
  const Node& node = x.node();
  const OriginScope origin(node.origin ? node.origin : OriginScope::current());
  if (node.has_data()) return {add_node({.def = {}, .elements = x})};
  if (node.op == nullptr) return refuse(x);
  const Call call(x);
  if (node.op == &item_op) {
    const TfOutputs& items = values_.at(node.inputs[0].node().id);
    return is_sequence(x)
               ? refuse(x)
               : TfOutputs{items.at(std::min(call.attr<std::size_t>("index"), items.size() - 1))};
  }
  TfOutputs operands;
  for (const Tensor& input : node.inputs) operands.push_back(write(input));
  if (std::ranges::any_of(node.inputs, is_sequence)) return refuse(x);
  if (node.op == &sequence_op) return operands;
  if (node.op->name == "if") return write_branches(call, operands);
  if (node.op->name == "loop") return write_loop(call, operands);
  if (node.op == &foreign_op) {
    const auto controls = operands.begin() + call.attr<int>("inputs");
    const TfOutput value = add_node({.def = def_of(x),
                                     .inputs = {operands.begin(), controls},
                                     .controls = {controls, operands.end()}});
    return {{value.node, call.attr<int>("port")}};
  }
  const Tensor other = translated(call);
  if (!other.defined()) return refuse(x);
  write(other);
  return values_.at(other.node().id);
}

GraphBuilder::TfOutputs GraphBuilder::refuse(const Tensor& x) {
  const Node& node = x.node();
  std::string what = node.op == nullptr ? "a tensor of another trace" : std::string(node.op->name);
  if (node.op != nullptr && has_attribute(Call(x), ".op")) what = Call(x).attr<std::string>(".op");
  if (!std::ranges::all_of(node.inputs, has_static_shape)) {
    what += " on unknown sizes";
    lacks_sizes_ = true;
  }
  refused_.emplace(what, node.origin ? node.origin->name : "");
  return {add_node({})};
}

std::string GraphBuilder::problems() const {
  std::string lines;
  for (const auto& [what, node] : refused_)
    lines += "\n  " + (node.empty() ? what : fmt::format("{}, in node \"{}\"", what, node));
  return lines;
}

GraphBuilder::TfOutput GraphBuilder::add_node(TfNode node) {
  if (pivot_) node.controls.push_back(*pivot_);
  if (OriginScope::current()) node.scope = OriginScope::current()->name + '/';
  nodes_.push_back(std::move(node));
  return {nodes_.size() - 1};
}

GraphBuilder::TfOutput GraphBuilder::add_flow(std::string_view op, DType dtype, TfOutputs inputs,
                                              const std::vector<TfAttribute>& tf_attributes) {
  const TfOutput value =
      add_node({.def = def_for(op, dtype, tf_attributes), .inputs = std::move(inputs)});
  if (op != "Enter") nodes_.back().controls.clear();
  return value;
}

GraphBuilder::TfOutputs GraphBuilder::write_body(const Dag& body, const TfOutputs& inputs,
                                                 TfOutput pivot) {
  auto outer = std::tuple(std::exchange(values_, {}), std::exchange(pivot_, pivot));
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[body.inputs[i].node().id] = {inputs[i]};
  TfOutputs results;
  for (const Tensor& x : body.outputs) {
    if (is_sequence(x)) refuse(x);
    results.push_back(add_node({.def = def_for("Identity", x.dtype()), .inputs = {write(x)}}));
  }
  std::tie(values_, pivot_) = std::move(outer);
  return results;
}

GraphBuilder::TfOutputs GraphBuilder::write_branches(const Call& call, const TfOutputs& operands) {
  const TfOutput condition = write(reshape(call.inputs().back(), Shape{}));
  const TfOutput choice =
      add_node({.def = def_for("Switch", DType::bool_), .inputs = {condition, condition}});
  const auto side = [&](const Dag& body, TfOutputs::const_iterator captures, int port) {
    return write_body(body, {captures, captures + std::ssize(body.inputs)},
                      add_flow("Identity", DType::bool_, {{choice.node, port}}));
  };
  const Body yes = call.attr<Body>("then_branch");
  const TfOutputs if_true = side(*yes, operands.begin(), 1);
  TfOutputs results =
      side(*call.attr<Body>("else_branch"), operands.begin() + std::ssize(yes->inputs), 0);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = add_flow("Merge", yes->outputs[i].dtype(), {results[i], if_true[i]}, {{"N", 2}});
  return results;
}

// The iteration count and the condition are loop-carried values too.
GraphBuilder::TfOutputs GraphBuilder::write_loop(const Call& call, const TfOutputs& operands) {
  const Body body = call.attr<Body>("body");
  const std::size_t carried = 2 + call.attr<std::size_t>("carried");
  if (body->outputs.size() != carried - 1) return refuse(call.output());
  const std::string frame = fmt::format("loop_{}", nodes_.size());
  const auto dtype = [&](std::size_t i) { return body->inputs[i].dtype(); };
  const auto enter = [&](TfOutput value, DType type, bool is_constant) {
    return add_flow(
        "Enter", type, {value},
        {{"frame_name", frame}, {"is_constant", is_constant}, {"parallel_iterations", 1}});
  };
  TfOutputs merges;
  for (std::size_t i = 0; i < carried; ++i) {
    const TfOutput first = enter(i == 0 ? write(int64_tensor(0)) : operands[i], dtype(i), false);
    merges.push_back(add_flow("Merge", dtype(i), {first}, {{"N", 2}}));
  }
  const auto untyped = [&](std::string_view op, TfOutputs inputs) {
    const TfOutput value = add_flow(op, DType::bool_, std::move(inputs));
    nodes_.back().def.clear_attr();
    return value;
  };
  const TfOutput has_trips =
      add_flow("Less", DType::int64, {merges[0], enter(operands[0], DType::int64, true)});
  const TfOutput flag = add_flow("Squeeze", DType::bool_, {merges[1]});
  const TfOutput goes_on = untyped(
      "LoopCond", {add_flow("Squeeze", DType::bool_, {untyped("LogicalAnd", {has_trips, flag})})});

  TfOutputs inputs;
  TfOutputs results;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i >= carried) {
      inputs.push_back(enter(operands[i], dtype(i), true));
      continue;
    }
    const TfOutput choice = add_flow("Switch", dtype(i), {merges[i], goes_on});
    inputs.push_back(add_flow("Identity", dtype(i), {{choice.node, 1}}));
    if (i >= 2) results.push_back(add_flow("Exit", dtype(i), {choice}));
  }
  Dag step = *body;
  step.outputs.insert(step.outputs.begin(), body->inputs[0] + 1);
  const TfOutputs next = write_body(step, inputs, inputs[0]);
  for (std::size_t i = 0; i < carried; ++i) {
    const TfOutput again = add_flow("NextIteration", dtype(i), {next[i]});
    nodes_[merges[i].node].inputs.push_back(again);
  }
  return results;
}

bool GraphBuilder::open_batch(std::span<const GraphBuilder> others, const Tensor& batched) {
  const auto is_same = [](const TfNode& a, const TfNode& b) {
    return a.inputs == b.inputs && a.controls == b.controls &&
           a.elements.defined() == b.elements.defined() &&
           a.def.SerializeAsString() == b.def.SerializeAsString();
  };
  const auto is_like_this = [&](const GraphBuilder& other) {
    return std::ranges::equal(nodes_, other.nodes_, is_same);
  };
  if (!std::ranges::all_of(others, is_like_this)) return false;

  const Tensor shape = foreign("Shape", {batched}, {{"out_type", DType::int64}},
                               {Type{DType::int64, {batched.ndim()}}});
  const Tensor batch = reshape(slice(shape, 0, 1), Shape{});
  for (std::size_t i = 0, count = nodes_.size(); i < count; ++i) {
    if (!nodes_[i].elements.defined()) continue;
    Tensors seen{nodes_[i].elements};
    for (const GraphBuilder& other : others) seen.push_back(other.nodes_[i].elements);
    const auto stays = [&](const Tensor& x) {
      return (x.data() == seen[0].data() && x.shape() == seen[0].shape()) ||
             same_elements(x, seen[0]);
    };
    if (std::ranges::all_of(seen, stays)) continue;
    const std::optional<Trend> trend = trend_of(seen);
    if (!trend || !nodes_[i].controls.empty()) return false;
    const auto at = [](const Line& line, const Tensor& x) { return line.start + (line.slope * x); };
    const Tensor x =
        trend->length ? reshape(arange(at(*trend->length, batch)), trend->along) : batch;
    const TfOutput value = write(astype(at(trend->values, x), seen[0].dtype()));
    nodes_[i] = {def_for("Identity", seen[0].dtype()), {}, {value}, {}, nodes_[i].scope};
  }
  return true;
}

proto::GraphDef GraphBuilder::finish() const {
  std::vector<bool> is_needed(nodes_.size());
  std::vector<std::string> names(nodes_.size());
  std::vector<std::size_t> waiting;
  UniqueNames taken;
  // Names that TensorFlow allows are assigned first, so that they win over names that had to be
  // changed.
  for (const bool is_allowed : {true, false}) {
    for (const auto& [index, name] : named_) {
      const std::string valid = valid_name(name);
      if ((valid == name) == is_allowed) names[waiting.emplace_back(index)] = taken.take(valid);
    }
  }
  while (!waiting.empty()) {
    const std::size_t i = waiting.back();
    waiting.pop_back();
    if (is_needed[i]) continue;
    is_needed[i] = true;
    for (const TfOutputs* values : {&nodes_[i].inputs, &nodes_[i].controls})
      std::ranges::transform(*values, std::back_inserter(waiting), &TfOutput::node);
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const TfNode& node = nodes_[i];
    if (is_needed[i] && names[i].empty())
      names[i] =
          taken.take(valid_name(node.scope + (node.elements.defined() ? "Const" : node.def.op())));
  }

  // The version of the format in TensorFlow 1.15.
  constexpr int producer = 134;
  proto::GraphDef graph;
  graph.mutable_versions()->set_producer(producer);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (!is_needed[i]) continue;
    const TfNode& node = nodes_[i];
    proto::NodeDef& def = *graph.add_node() = node.def;
    def.set_name(names[i]);
    if (node.elements.defined()) {
      def.set_op("Const");
      add_attribute(def, "dtype").set_type(data_type_of(node.elements.dtype()));
      store(node.elements, *add_attribute(def, "value").mutable_tensor());
    }
    for (const auto& [source, port] : node.inputs)
      def.add_input(port == 0 ? names[source] : fmt::format("{}:{}", names[source], port));
    std::set<std::size_t> controls;
    for (const TfOutput& control : node.controls) {
      if (controls.insert(control.node).second) def.add_input("^" + names[control.node]);
    }
    if (const auto own = named_.find(i); own != named_.end() && own->second != names[i])
      add_attribute(def, own_name_attribute).set_s(own->second);
  }
  return graph;
}

}  // namespace plait::tensorflow
