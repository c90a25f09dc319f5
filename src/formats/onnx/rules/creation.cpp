// Ops that make a tensor from attributes, bounds or shapes.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Tensor constant(const Node& n) {
  if (n.has("value_float")) return full(Shape{}, n.real("value_float"), {.dtype = DType::float32});
  if (n.has("value_int")) return tensor(n.integers("value_int"), Shape{});
  if (n.has("value_ints")) return tensor(n.integers("value_ints"));
  if (n.has("value_floats")) return astype(tensor(n.reals("value_floats")), DType::float32);
  return n.input(0);
}

Tensor constant_of_shape(const Node& n) {
  return n.has_input(1) ? broadcast_to(reshape(n.input(1), Shape{}), n.input(0))
                        : zeros(n.input(0));
}

Tensor shape_slice(const Node& n) {
  Tensor all = shape_of(n.input(0));
  if (!n.has("start") && !n.has("end")) return all;
  return narrow(all, 0, n.attr("start", 0), n.attr("end", std::numeric_limits<int>::max()));
}

Tensor range(const Node& n) {
  return arange(n.input(0), n.input(1), n.input(2), {.dtype = n.input(0).dtype()});
}

Tensor eye_like(const Node& n) {
  const DType dtype = n.attr("dtype", n.input(0).dtype());
  const int diagonal = n.attr("k", 0);
  return astype(tril(triu(ones(shape_of(n.input(0))), diagonal), diagonal), dtype);
}

Tensor one_hot(const Node& n) {
  const int axis = n.attr("axis", -1);
  const Tensor depth = astype(reshape(n.input(1), Shape{}), DType::int64);
  Tensor indices = expand_dims(astype(n.input(0), DType::int64), axis);
  if (n.opset() >= 11) indices = where(indices < 0, indices + depth, indices);
  // The classes run along an extra last axis, which is then swapped into place.
  const Tensor spread = expand_dims(indices, -1) == arange(depth);
  const Tensor hot = squeeze(transpose(spread, axis < 0 ? axis - 1 : axis, -1), -1);
  return where(hot, narrow(n.input(2), 0, 1, 2), narrow(n.input(2), 0, 0, 1));
}

}  // namespace

Rules creation_rules() {
  return {
      {"Constant", "value sparse_value value_float value_floats value_int value_ints", constant},
      {"ConstantOfShape", {.attributes = "value", .settings = all_inputs}, constant_of_shape},
      {"Shape", {.attributes = "start end", .settings = all_inputs}, shape_slice},
      {"Size", {.settings = all_inputs}, [](const Node& n) { return prod(shape_of(n.input(0))); }},
      {"Range", {.attributes = "stash_type", .settings = all_inputs}, range},
      {"EyeLike", "dtype k", eye_like},
      {"OneHot",
       {.attributes = "axis", .needs = Needs::ranks, .settings = all_inputs, .type = like_input<2>},
       one_hot},
  };
}

}  // namespace plait::onnx
