#include "formats/onnx/ports.hpp"

#include "core/tensor/sequence.hpp"
#include "formats/common/importing.hpp"
#include "formats/onnx/rule.hpp"

namespace plait::onnx {
namespace {

/// Fills in all of `spec` but the dtype, and returns the type of the tensors within `outer`.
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

TensorSpec input_spec(const proto::Value& input) try {
  TensorSpec spec = spec_of(input.type());
  spec.name = input.name();
  return spec;
} catch (const Error& error) {
  fail("input \"{}\": {}", input.name(), error.what());
}

// The shape that the file declares fills in what cannot be inferred yet. It is often stale, so it
// never overrides an inferred size.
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
