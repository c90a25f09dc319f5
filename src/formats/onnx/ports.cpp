#include "formats/onnx/ports.hpp"

#include "core/sequence.hpp"
#include "formats/onnx/rule.hpp"

namespace plait::onnx {
namespace {

/// What two accounts of one shape say together, unless they contradict each other.
std::optional<Shape> merged(Shape shape, const Shape& other) {
  if (shape.size() != other.size()) return std::nullopt;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == unknown_dim) shape[i] = other[i];
    if (other[i] != unknown_dim && other[i] != shape[i]) return std::nullopt;
  }
  return shape;
}

/// Fills in all of `spec` but the dtype, and gives the type of the tensors within `outer`.
const proto::Value::Type& unwrap(const proto::Value::Type& outer, TensorSpec& spec) {
  spec.is_optional = outer.has_maybe();
  const proto::Value::Type& content = spec.is_optional ? outer.maybe().content() : outer;
  spec.is_sequence = content.has_sequence();
  const proto::Value::Type& type = spec.is_sequence ? content.sequence().content() : content;
  if (!type.tensor().has_shape()) return type;
  Shape& shape = spec.shape.emplace();
  for (const proto::Value::Dim& dim : type.tensor().shape().dims()) {
    shape.push_back(dim.has_size() && dim.size() >= 0 ? dim.size() : unknown_dim);
  }
  return type;
}

}  // namespace

TensorSpec spec_of(const proto::Value::Type& type) {
  TensorSpec spec;
  const proto::Value::Type& inner = unwrap(type, spec);
  if (!inner.has_tensor()) fail("only tensors, sequences of tensors and optionals are supported");
  spec.dtype = decode_dtype(inner.tensor().dtype());
  return spec;
}

TensorSpec input_spec(const proto::Value& input, const ShapeMap& pins) try {
  TensorSpec spec = spec_of(input.type());
  spec.name = input.name();
  const auto pin = pins.find(input.name());
  if (pin == pins.end()) return spec;

  const Shape& pinned = pin->second;
  const Shape declared = spec.shape.value_or(Shape(pinned.size(), unknown_dim));
  spec.shape = merged(declared, pinned);
  if (!spec.shape || std::ranges::any_of(pinned, [](auto size) { return size < unknown_dim; })) {
    fail("its shape {} cannot be pinned to {}", to_string(declared), to_string(pinned));
  }
  return spec;
} catch (const Error& error) {
  fail("input \"{}\": {}", input.name(), error.what());
}

// The file's word on a shape fills in what cannot be inferred yet. It is often stale, so it never
// overrules anything.
TensorSpec output_spec(const proto::Graph& graph, const std::string& name, const Tensor& value) {
  TensorSpec spec;
  for (const auto* values : {&graph.intermediates(), &graph.outputs()}) {
    const auto found = std::ranges::find(*values, name, &proto::Value::name);
    if (found != values->end()) unwrap(found->type(), spec = {});
  }
  if (const Type& type = value.node().type; type.ranked) {
    spec.shape = merged(type.shape, spec.shape.value_or(type.shape)).value_or(type.shape);
  }
  spec.name = name;
  spec.dtype = value.dtype();
  spec.is_sequence = is_sequence(value);
  return spec;
}

}  // namespace plait::onnx
