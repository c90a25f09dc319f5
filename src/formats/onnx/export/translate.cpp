// The walk over a graph: each node is written by its export rule, or else by its decomposition.
#include <fmt/format.h>

#include "compiler/passes/rewrite.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "formats/onnx/export/rules.hpp"

namespace plait::onnx {
namespace {

/// The first opset in which all the relevant ops accept `dtype`.
std::int64_t first_opset_with(DType dtype) {
  using enum DType;
  static const std::map<DType, std::int64_t> since{
      {bfloat16, 22}, {float4_e2m1fn, 23}, {float8_e8m0fnu, 24}, {int2, 25},
      {uint2, 25},    {float6_e2m3fn, 28}, {float6_e3m2fn, 28}};
  if (since.contains(dtype)) return since.at(dtype);
  return is_narrow(dtype) ? 21 : 0;
}

ExportRule find_export_rule(std::string_view op) {
  static const ExportRules rules = [] {
    ExportRules all;
    for (const auto family :
         {elementwise_export_rules, movement_export_rules, indexing_export_rules,
          reduction_export_rules, network_export_rules, layer_export_rules,
          quantization_export_rules, control_export_rules, imported_export_rules})
      all.merge(family());
    return all;
  }();
  const auto found = rules.find(op);
  return found == rules.end() ? nullptr : found->second;
}

const Pending* find_pending(const Call& call, std::string_view name) {
  const Attributes& attributes = call.output().node().attributes;
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : std::get_if<Pending>(&found->value);
}

}  // namespace

Translator::Translator(const ModelDefinition& model, const Dag& graph) : uses_(count_uses(graph)) {
  for (const nn::NamedTensors* list : {&model.parameters, &model.buffers}) {
    for (const auto& [name, cell] : *list) variable_names_.emplace(&cell.node(), name);
  }
  for (const auto& [name, cell] : model.buffers) buffers_.insert(&cell.node());
  builder.unsupported_in_training.insert(model.unsupported_in_training.begin(),
                                         model.unsupported_in_training.end());
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    builder.inputs.push_back({model.inputs[i], builder.new_value()});
    builder.require_opset(first_opset_with(model.inputs[i].dtype));
    values_.emplace(graph.inputs[i].node().id, builder.inputs.back().value);
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    builder.outputs.push_back({model.outputs[i], write(graph.outputs[i])});
  }
  for (const Update& update : graph.updates) {
    refuse(fmt::format("an assignment to \"{}\"", variable_names_[&update.variable.node()]), {});
  }
  builder.prune();
}

OnnxValue Translator::write(const Tensor& x) {
  const auto is_leaf = [this](const plait::Node& node) {
    return node.has_data() || values_.contains(node.id) || is_dropout_mask(node);
  };
  for (const Tensor& each : topological_order({x}, is_leaf)) {
    const plait::Node& node = each.node();
    // A constant is written only when a rule asks for it.
    if (values_.contains(node.id) || (node.has_data() && !same_node(each, x))) continue;
    const OnnxValue value = node.has_data() ? write_constant(each) : write_node(each);
    values_.emplace(node.id, value);
  }
  return values_.at(x.node().id);
}

std::shared_ptr<Branch> Translator::write_branch(const Dag& body,
                                                 std::span<const OnnxValue> captures) {
  // Values that are written within a branch are not visible outside it.
  auto outer = std::tuple(std::exchange(builder.nodes, {}), values_);
  auto branch = std::make_shared<Branch>();
  const std::size_t parameters = body.inputs.size() - captures.size();
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    values_[body.inputs[i].node().id] = i < parameters
                                            ? branch->inputs.emplace_back(builder.new_value())
                                            : captures[i - parameters];
  }
  for (const Tensor& result : body.outputs)
    branch->results.push_back(builder.add("Identity", {write(result)}));
  branch->nodes = std::move(builder.nodes);
  std::tie(builder.nodes, values_) = std::move(outer);
  return branch;
}

OnnxValue Translator::bundle(OnnxValues results) {
  const OnnxValue value = builder.new_value();
  bundles_[value.id] = std::move(results);
  return value;
}

OnnxValue Translator::item(OnnxValue bundle, std::size_t index) const {
  // There is no bundle if the op was refused.
  return bundles_.contains(bundle.id) ? bundles_.at(bundle.id).at(index) : bundle;
}

OnnxValue Translator::write_constant(const Tensor& x) {
  builder.require_opset(first_opset_with(x.dtype()));
  const std::optional<Scalar> number = uniform_value(x);
  if (!number || x.size() <= 1 || is_narrow(x.dtype())) return builder.constant(x);
  return builder.add(
      "Expand", {builder.constant(scalar_tensor(*number, x.dtype())), builder.list(x.shape())});
}

OnnxValue Translator::write_variable(const Tensor& variable) {
  const plait::Node& node = variable.node();
  const std::string name = is_stored(variable) ? "quantized" : variable_names_.at(&node);
  std::string_view role = node.requires_grad ? marks::parameter : marks::frozen;
  if (is_stored(variable)) role = marks::stored;
  if (buffers_.contains(&node)) role = marks::buffer;
  if (node.cell->regularizer || node.cell->constraint) {
    builder.unsupported_in_training.insert(
        fmt::format("the regulariser or constraint of \"{}\", which ONNX cannot hold", name));
  }
  builder.require_opset(first_opset_with(variable.dtype()));
  builder.initializers.push_back({name, role, snapshot(variable), builder.new_value()});
  return builder.initializers.back().value;
}

OnnxValue Translator::write_node(const Tensor& x) {
  const plait::Node& node = x.node();
  if (node.is_reading()) return write_variable(node.source);
  if (node.op == nullptr) return refuse("a tensor of another trace", {});
  if (node.op == &draw_key_op) {
    return refuse("random numbers, other than a Dropout layer's", node.origin.get());
  }

  const OriginScope origin(node.origin);
  const Site site(x, *this);
  site.require_opset(first_opset_with(x.dtype()));
  if (is_dropout_mask(node)) return dropout_mask(site);
  if ((node.op->view == same_layout && node.op->name != "assert") || node.op == &copy_op)
    return site[0];
  // Runtimes disagree on what many ops do with empty tensors.
  if (has_static_shape(x) && x.size() == 0)
    return builder.constant(allocate_tensor(x.shape(), x.dtype()));
  if (node.op->is_scalar()) {
    if (const Tensor same = on_portable_dtypes(site); same.defined()) return write(same);
  }
  if (const ExportRule rule = find_export_rule(node.op->name)) {
    if (const OnnxValue value = rule(site)) return value;
  }

  const auto is_pending = [&](const Attribute& each) { return site.is_pending(each.name); };
  const bool has_sizes = has_static_shape(x) &&
                         std::ranges::all_of(node.inputs, has_static_shape) &&
                         std::ranges::none_of(node.attributes, is_pending);
  if (has_sizes && node.op->decompose != nullptr) return site.by_definition();
  const std::string name =
      site.has(".op") ? site.attr<std::string>(".op") : std::string(node.op->name);
  if (has_sizes || node.op->is_scalar()) return refuse(name, node.origin.get());
  lacks_sizes_ = true;
  return refuse(name + " on unknown sizes", node.origin.get());
}

OnnxValue Translator::refuse(const std::string& what, const Origin* origin) {
  refused_[what].push_back(origin != nullptr ? origin->name : "");
  return builder.new_value();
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

OnnxValues Site::operands() const {
  OnnxValues values;
  for (const Tensor& x : inputs()) values.push_back(write(x));
  return values;
}

void Site::lose_in_training(std::string_view what) const {
  const Origin* origin = output().node().origin.get();
  builder.unsupported_in_training.insert(
      fmt::format("{}{}, which ONNX cannot hold", what,
                  origin != nullptr ? fmt::format(" in \"{}\"", origin->name) : ""));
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

OnnxValue Site::optional_list(std::string_view attribute) const {
  return is_pending(attribute) || !ints(attribute).empty() ? write(vector(attribute)) : OnnxValue();
}

}  // namespace plait::onnx
