// ONNX nodes that the importer has deferred. A deferred node is written back
// as it was read, upgraded to the opset of the output file.
#include <set>

#include "formats/onnx/export/rules.hpp"
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Fields fields_of(const Node& node) {
  // Attributes store an integer as a list of one, so only the name says what ONNX expects.
  static const std::set<std::string_view> lists{
      "axes", "dilations",    "kernel_shape",     "output_padding", "output_shape",
      "pads", "pooled_shape", "qkv_hidden_sizes", "shape",          "strides"};
  Fields fields;
  for (const auto& [name, value] : node.attributes) {
    // Skip the importer's own attributes, and those that ONNX has removed.
    if (name.starts_with('.') || name == "broadcast" || name == "is_test") continue;
    if (name == "type") {
      const Type type = stated_type(node);
      fields.emplace_back(name, TensorSpec{"", {}, type.dtype, type.kind == Type::Kind::sequence});
    } else if (std::holds_alternative<Texts>(value)) {
      fields.emplace_back(name, node.texts(name));
    } else if (std::holds_alternative<Reals>(value)) {
      fields.emplace_back(name, node.reals(name));
    } else if (std::holds_alternative<double>(value)) {
      fields.emplace_back(name, node.real(name));
    } else if (std::holds_alternative<std::string>(value)) {
      fields.emplace_back(name, node.text(name));
    } else if (lists.contains(name)) {
      fields.emplace_back(name, node.integers(name));
    } else {
      fields.emplace_back(name, node.integer(name));
    }
  }
  return fields;
}

void erase(Node& node, std::string_view name) {
  std::erase_if(node.attributes, [&](const Attribute& each) { return each.name == name; });
}

void set(Node& node, const Attribute& attribute) {
  erase(node, attribute.name);
  node.attributes.push_back(attribute);
}

/// Turns an attribute of an early opset into input `i`.
void move_to_input(Node& node, std::string_view name, std::size_t i) {
  if (!node.has(name)) return;
  node.inputs.resize(std::max(node.inputs.size(), i + 1));
  if (name == "value") {
    node.inputs[i] = scalar_tensor(node.real(name), node.input(0).dtype());
  } else if (name == "scales") {
    node.inputs[i] = astype(tensor(node.reals(name)), DType::float32);
  } else {
    node.inputs[i] = tensor(node.integers(name), {std::ssize(node.integers(name))});
  }
  erase(node, name);
}

void upgrade_resize(Node& node) {
  if (node.opset() < 11) {
    move_to_input(node, "scales", 1);
    node.inputs.insert(node.inputs.begin() + 1, Tensor());
    set(node, {".op", std::string("Resize")});
    set(node, {"coordinate_transformation_mode", std::string("asymmetric")});
    set(node, {"nearest_mode", std::string("floor")});
    if (node.attr("mode", "") == "bilinear") set(node, {"mode", std::string("linear")});
  }
  for (Tensor& input : std::span(node.inputs).subspan(1)) {
    if (input.defined() && input.node().has_data() && input.size() == 0) input = Tensor();
  }
}

/// Raises the node's opset, and thereby the file's, to at least `opset`.
void raise_opset(Node& node, std::int64_t opset) {
  set(node, {".opset", std::max(node.opset(), opset)});
}

/// Returns false if the output file's opset cannot express the node.
bool upgrade(Node& node) {
  const std::string op = node.op();
  if (op == "Reshape") move_to_input(node, "shape", 1);
  if (op.starts_with("Reduce")) move_to_input(node, "axes", 1);
  if (op == "Scatter") set(node, {".op", std::string("ScatterElements")});
  if (op == "Resize" || op == "Upsample") upgrade_resize(node);
  if (op == "GridSample" && node.attr("mode", "").starts_with("bi")) {
    set(node, {"mode", node.text("mode").substr(2)});
    raise_opset(node, 20);
  }
  if (op == "DFT" && node.opset() < 20) {
    node.inputs.resize(3);
    node.inputs[2] = int64_tensor(node.attr("axis", 1));
    erase(node, "axis");
    raise_opset(node, 20);
  }
  // Opset 18 has a scale and a bias for each group, and not for each channel.
  if (op == "GroupNormalization" && node.opset() < 21) {
    const Tensor channels = extent(node.input(0), 1);
    const Tensor group = floor_divide(arange(channels) * node.integer("num_groups"), channels);
    for (const int i : {1, 2}) node.inputs[i] = take(node.input(i), group);
    raise_opset(node, 21);
  }
  if (op == "RoiAlign" && node.opset() < 16 && !node.has("coordinate_transformation_mode")) {
    set(node, {"coordinate_transformation_mode", std::string("output_half_pixel")});
  }
  // Earlier opsets keep a last window that starts beyond the input.
  if (node.attr("ceil_mode", false)) raise_opset(node, 22);
  if (op == "Pad") {
    move_to_input(node, "pads", 1);
    move_to_input(node, "value", 2);
  }
  if (op == "Split") {
    move_to_input(node, "split", 1);
    if (!node.has_input(1)) set(node, {"num_outputs", node.output_count()});
  }
  return node.attr("coordinate_transformation_mode", "") != "tf_half_pixel_for_nn";
}

/// Before opset 13 these ops treat all the axes from `axis` on as one.
OnnxValue over_trailing_axes(const Site& n, const Node& node) {
  const int axis = node.attr("axis", 1);
  if (axis == -1 || (n.is_ranked(0) && axis == n.input(0).ndim() - 1))
    return n.add(node.op(), {n[0]});
  const OnnxValue rows = n.add("Flatten", {n[0]}, {{"axis", axis}});
  return n.add("Reshape", {n.add(node.op(), {rows}), n.add("Shape", {n[0]})},
               {{"allowzero", true}});
}

/// Opset 10 rounds up where an axis shrinks, and down where it grows.
OnnxValue resized_in_two_steps(const Site& n, const Tensor& scales) {
  const auto resized = [&](OnnxValue x, const Tensor& factors, const char* rounding) {
    return n.add("Resize", {x, {}, n.write(factors)},
                 {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", rounding}});
  };
  return resized(resized(n[0], minimum(scales, 1), "ceil"), maximum(scales, 1), "floor");
}

OnnxValue as_imported(const Site& n) {
  Node node(deferred_inputs(n), n.output().node().attributes);
  if (node.opset() < 13 && node.op().ends_with("max") && !node.op().starts_with("com."))
    return over_trailing_axes(n, node);
  if (node.op() == "Resize" && node.opset() < 11 && node.attr("mode", "nearest") == "nearest") {
    return resized_in_two_steps(n, node.input(1));
  }
  if (!upgrade(node)) return {};
  n.require_opset(std::min(node.opset(), newest_opset));

  OnnxValues operands;
  for (const Tensor& x : node.inputs) operands.push_back(x.defined() ? n.write(x) : OnnxValue());
  if (node.op() == max_pool_indices_name)
    return n.builder.add("MaxPool", operands, fields_of(node), 2)[1];
  const OnnxValues results =
      n.builder.add(node.op(), operands, fields_of(node), node.output_count());
  OnnxValues wanted;
  for (std::int64_t i = 0; i < node.output_count(); ++i) {
    if (node.wants(i)) wanted.push_back(results[i]);
  }
  return wanted.size() == 1 ? wanted.front() : n.translator.bundle(wanted);
}

}  // namespace

ExportRules imported_export_rules() { return {{"onnx", as_imported}}; }

}  // namespace plait::onnx
