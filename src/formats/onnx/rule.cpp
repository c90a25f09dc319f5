// Finding and calling rules, and the op that holds a node until its rule can run.
#include "formats/onnx/rule.hpp"

#include <array>
#include <map>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

template <class T>
const T& attribute_of(const Node& node, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  if (found == node.attributes.end()) fail("the attribute {} is missing", name);
  if (!std::holds_alternative<T>(found->value)) fail("the attribute {} must be {}", name, kind);
  return std::get<T>(found->value);
}

/// Removes the text up to the first `separator` from `rest`, and returns it.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view head = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(head.size() + 1, rest.size()));
  return head;
}

Tensor run_deferred(const Call& call) {
  const DeviceScope for_constants(home_of(call.input(0)));
  const Node node = held_node(call);
  return find_rule(node.text("op"))->meaning(node);
}

/// By the number of inputs whose elements the rule reads. Pad and Resize have the most.
const std::array<Op, 4> deferred_ops{{
    {.name = "onnx", .expand = run_deferred, .value_inputs = 0},
    {.name = "onnx", .expand = run_deferred, .value_inputs = 1},
    {.name = "onnx", .expand = run_deferred, .value_inputs = 2},
    {.name = "onnx", .expand = run_deferred, .value_inputs = 3},
}};

const std::map<std::int64_t, DType>& dtypes_by_code() {
  using enum DType;
  static const std::map<std::int64_t, DType> dtypes{
      {1, float32}, {2, uint8},   {3, int8},     {4, uint16},   {5, int16},
      {6, int32},   {7, int64},   {9, bool_},    {10, float16}, {11, float64},
      {12, uint32}, {13, uint64}, {16, bfloat16}};
  return dtypes;
}

}  // namespace

std::int64_t encode_dtype(DType dtype) {
  for (const auto& [code, known] : dtypes_by_code()) {
    if (known == dtype) return code;
  }
  fail("ONNX has no {}", to_string(dtype));
}

DType decode_dtype(std::int64_t code) {
  const std::map<std::int64_t, DType>& dtypes = dtypes_by_code();
  static const std::map<std::int64_t, std::string_view> lacking{
      {0, "undefined"},     {8, "string"},
      {14, "complex64"},    {15, "complex128"},
      {17, "float8e4m3fn"}, {18, "float8e4m3fnuz"},
      {19, "float8e5m2"},   {20, "float8e5m2fnuz"},
      {21, "uint4"},        {22, "int4"},
      {23, "float4e2m1"},   {24, "float8e8m0"},
      {25, "uint2"},        {26, "int2"}};
  if (dtypes.contains(code)) return dtypes.at(code);
  if (lacking.contains(code)) fail("the element type {} is not supported", lacking.at(code));
  fail("the element type with the code {} is not supported", code);
}

const Tensor& Node::input(std::size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs[i];
}

bool Node::has(std::string_view name) const {
  return std::ranges::find(attributes, name, &Attribute::name) != attributes.end();
}

std::int64_t Node::integer(std::string_view name) const {
  const auto& values = attribute_of<Integers>(*this, name, "an integer");
  if (values.size() != 1) fail("the attribute {} must be an integer", name);
  return values.front();
}

const Integers& Node::integers(std::string_view name) const {
  return attribute_of<Integers>(*this, name, "a list of integers");
}

double Node::real(std::string_view name) const {
  return attribute_of<double>(*this, name, "a float");
}

const std::string& Node::text(std::string_view name) const {
  return attribute_of<std::string>(*this, name, "a string");
}

const Graph& Node::graph(std::string_view name) const {
  return *attribute_of<std::shared_ptr<const Graph>>(*this, name, "a graph");
}

Ints Node::ints(std::string_view name, std::size_t i) const {
  return has_input(i) ? Ints(inputs[i]) : Ints(attr(name, Integers{}));
}

std::string_view Rule::admit(std::string_view name, std::string_view value) const {
  for (std::string_view rest = traits.attributes; !rest.empty();) {
    std::string_view choices = take_until(rest, ' ');
    const std::string_view known = take_until(choices, '=');
    if (known != name) continue;
    if (choices.empty()) return known;
    while (!choices.empty()) {
      if (take_until(choices, '|') == value) return known;
    }
  }
  return {};
}

Tensor Rule::operator()(Node node) const {
  const auto has_rank = [](const Tensor& x) { return !x.defined() || x.node().type.ranked; };
  if (traits.needs == Needs::nothing ||
      (traits.needs == Needs::ranks && std::ranges::all_of(node.inputs, has_rank))) {
    return meaning(node);
  }

  Tensors given{node.input(0)};
  Integers slots{0};
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    if (!node.has_input(i)) continue;
    given.push_back(node.inputs[i]);
    slots.push_back(static_cast<std::int64_t>(i));
  }
  const std::size_t values = traits.needs == Needs::values ? given.size() - 1 : 0;
  if (values >= deferred_ops.size()) fail("{} inputs are too many", given.size());
  node.attributes.emplace(node.attributes.begin(), "op", std::string(op));
  node.attributes.emplace_back("slots", std::move(slots));
  return plait::apply(deferred_ops[values], std::move(given), std::move(node.attributes));
}

// The call lacks the inputs that its node left out; "slots" says where the others belong.
Node held_node(const Call& call) {
  const Integers& slots = call.ints("slots");
  Node node{.inputs = Tensors(slots.back() + 1), .attributes = call.output().node().attributes};
  for (std::size_t i = 0; i < slots.size(); ++i) node.inputs[slots[i]] = call.input(i);
  return node;
}

const Rule* find_rule(std::string_view op) {
  static const auto rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto family : families) {
      for (const Rule& rule : family()) all.emplace(rule.op, rule);
    }
    return all;
  }();
  const auto found = rules.find(op);
  return found == rules.end() ? nullptr : &found->second;
}

}  // namespace plait::onnx
