// TensorFlow's ops as nodes of a Dag. The exporter's rules replace plait's ops with them, and may
// mix the two kinds.
#pragma once

#include <variant>

#include "formats/tensorflow/tensors.hpp"
#include "ops/support.hpp"

namespace plait::tensorflow {

/// An input, with the name of the attribute that records its dtype, if any.
struct Input {
  Input(Tensor x) : type_attribute("T"), value(std::move(x)) {}
  Input(std::string_view attribute, Tensor x) : type_attribute(attribute), value(std::move(x)) {}

  std::string_view type_attribute;
  Tensor value;
};

struct TfAttribute {
  std::string_view name;
  std::variant<bool, int, std::string, Shape, DType, std::vector<DType>, proto::AttrValue> value;
};
proto::AttrValue shape_value(const std::optional<Shape>& shape);

struct ForeignOptions {
  /// The result's type. The default has the dtype of the first input, and an unknown rank.
  std::optional<Type> type{};
  /// Control inputs: the nodes that must run first.
  Tensors controls{};
  /// Which of the node's outputs the result is.
  int port = 0;
};
Tensor foreign(std::string_view op, const std::vector<Input>& inputs,
               const std::vector<TfAttribute>& tf_attributes = {},
               const ForeignOptions& options = {});

/// (inputs..., controls...; def, inputs, port). The NodeDef has just its op and its attributes.
extern const Op foreign_op;
const proto::NodeDef& def_of(const Tensor& node);

/// The replacement for a call, in ops that are closer to TensorFlow's. Undefined if there is none,
/// or if it needs sizes that are dynamic.
Tensor translated(const Call& call);
/// translated() for the ops of neural networks.
Tensor translated_layer(const Call& call);
/// translated() for derivative_op on dynamic sizes.
Tensor gradients_without_sizes(const Call& call);

/// An integer attribute, pending or not, as an int64 vector.
Tensor vector_of(const Call& call, std::string_view attribute);
bool has_attribute(const Call& call, std::string_view attribute);
inline bool has_rank(const Tensor& x, int rank) { return is_ranked(x) && x.ndim() == rank; }

}  // namespace plait::tensorflow
