// The walk over a graph: each node goes to its row, or else to its definition.
#include <fmt/format.h>

#include "compiler/rewrite.hpp"
#include "core/variable.hpp"
#include "formats/onnx/export/row.hpp"

namespace plait::onnx {
namespace {

/// From here on, all ops on floats take it.
constexpr std::int64_t opset_of_bfloat16 = 22;

const Row* find_row(std::string_view op) {
  static const auto rows = [] {
    std::map<std::string_view, Row> all;
    for (const auto family : {elementwise_rows, movement_rows, indexing_rows, reduction_rows,
                              network_rows, layer_rows, imported_rows}) {
      for (const Row& row : family()) all.emplace(row.op, row);
    }
    return all;
  }();
  const auto found = rows.find(op);
  return found == rows.end() ? nullptr : &found->second;
}

bool is_static(const Tensor& x) { return x.node().type.is_static(); }

const Pending* find_pending(const Call& call, std::string_view name) {
  const Attributes& attributes = call.output().node().attributes;
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : std::get_if<Pending>(&found->value);
}

}  // namespace

Translator::Translator(const ModelDefinition& model, const Graph& graph)
    : uses_(count_uses(graph)) {
  for (const nn::NamedTensors* list : {&model.parameters, &model.buffers}) {
    for (const auto& [name, cell] : *list) variable_names_.emplace(&cell.node(), name);
  }
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    draft.inputs.push_back({model.inputs[i], draft.new_value()});
    values_.emplace(graph.inputs[i].node().id, draft.inputs.back().value);
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    draft.outputs.push_back({model.outputs[i], write(graph.outputs[i])});
  }
  for (const Update& update : graph.updates) {
    refuse(fmt::format("an assignment to \"{}\"", variable_names_[&update.variable.node()]), {});
  }
  draft.prune();
}

Value Translator::write(const Tensor& x) {
  const auto is_leaf = [this](const plait::Node& node) {
    return node.has_data() || values_.contains(node.id);
  };
  for (const Tensor& each : topological_order({x}, is_leaf)) {
    const plait::Node& node = each.node();
    // A constant waits until a row asks for it.
    if (values_.contains(node.id) || (node.has_data() && !same_node(each, x))) continue;
    const Value value = node.has_data() ? write_constant(each) : write_node(each);
    values_.emplace(node.id, value);
  }
  return values_.at(x.node().id);
}

std::shared_ptr<Branch> Translator::write_branch(const Graph& body, std::size_t output,
                                                 std::span<const Value> operands) {
  // What is written within a branch cannot be seen from outside.
  auto outer = std::tuple(std::exchange(draft.steps, {}), values_, shared_results);
  for (std::size_t i = 0; i < body.inputs.size(); ++i)
    values_[body.inputs[i].node().id] = operands[i];
  const Tensor& result = body.outputs[output];
  const Value own = draft.add("Identity", {write(result)});
  auto branch = std::make_shared<Branch>(Branch{std::move(draft.steps), own, result.dtype()});
  std::tie(draft.steps, values_, shared_results) = std::move(outer);
  return branch;
}

Value Translator::write_constant(const Tensor& x) {
  const std::optional<Scalar> number = uniform_value(x);
  if (!number || x.size() <= 1) return draft.constant(x);
  return draft.add("Expand",
                   {draft.constant(scalar_tensor(*number, x.dtype())), draft.list(x.shape())});
}

Value Translator::write_node(const Tensor& x) {
  const plait::Node& node = x.node();
  if (node.is_reading()) {
    draft.initializers.push_back(
        {variable_names_.at(&node.source.node()), snapshot(node.source), draft.new_value()});
    return draft.initializers.back().value;
  }
  if (node.op == nullptr) return refuse("a tensor of another trace", {});
  if (node.op == &draw_key_op) {
    return refuse("random numbers, other than a Dropout layer's", node.origin.get());
  }

  const OriginScope origin(node.origin);
  const Site site(x, *this);
  if (x.dtype() == DType::bfloat16) site.require_opset(opset_of_bfloat16);
  if (node.op->view == same_layout || node.op == &copy_op) return site[0];
  // Runtimes disagree on what many ops make of nothing.
  if (is_static(x) && x.size() == 0) return draft.constant(allocate_tensor(x.shape(), x.dtype()));
  if (node.op->is_scalar()) {
    if (const Tensor same = on_portable_dtypes(site); same.defined()) return write(same);
  }
  if (const Row* row = find_row(node.op->name)) {
    if (const Value value = row->write(site)) return value;
  }

  const auto is_pending = [&](const Attribute& each) { return site.is_pending(each.name); };
  const bool has_sizes = is_static(x) && std::ranges::all_of(node.inputs, is_static) &&
                         std::ranges::none_of(node.attributes, is_pending);
  if (has_sizes && node.op->decompose != nullptr) return site.by_definition();
  const std::string name =
      site.has("op") ? site.attr<std::string>("op") : std::string(node.op->name);
  if (has_sizes || node.op->is_scalar()) return refuse(name, node.origin.get());
  lacks_sizes_ = true;
  return refuse(name + " on unknown sizes", node.origin.get());
}

Value Translator::refuse(const std::string& what, const Origin* origin) {
  refused_[what].push_back(origin != nullptr ? origin->name : "");
  return draft.new_value();
}

bool Translator::has_one_use(const Tensor& x) const {
  const auto found = uses_.find(&x.node());
  return found != uses_.end() && found->second == 1;
}

std::vector<std::string> Translator::problems() const {
  std::vector<std::string> lines;
  for (const auto& [what, nodes] : refused_) {
    std::string& line = lines.emplace_back(what);
    if (nodes.front().empty()) continue;
    line += fmt::format(", in node \"{}\"", nodes.front());
    if (nodes.size() > 1) line += fmt::format(" and {} more", nodes.size() - 1);
  }
  return lines;
}

Values Site::operands() const {
  Values values;
  for (const Tensor& x : inputs()) values.push_back(write(x));
  return values;
}

bool Site::has(std::string_view attribute) const {
  return std::ranges::count(output().node().attributes, attribute, &Attribute::name) > 0;
}

bool Site::is_pending(std::string_view attribute) const {
  return find_pending(*this, attribute) != nullptr;
}

Tensor Site::vector(std::string_view attribute) const {
  const Pending* pending = find_pending(*this, attribute);
  if (pending == nullptr) return tensor(ints(attribute), {std::ssize(ints(attribute))});
  const Tensor numbers = astype(input(pending->input), DType::int64);
  return is_ranked(pending->input) && numbers.ndim() == 1 ? numbers : reshape(numbers, {-1});
}

Value Site::optional_list(std::string_view attribute) const {
  return is_pending(attribute) || !ints(attribute).empty() ? write(vector(attribute)) : Value();
}

Tensor size_along(const Tensor& x, int axis) {
  const bool known = x.node().type.ranked && x.shape(axis) != unknown_dim;
  return known ? scalar_tensor(x.shape(axis), DType::int64)
               : take(shape_of(x), scalar_tensor(axis, DType::int64));
}

}  // namespace plait::onnx
