// Ops that make a tensor from attributes, bounds or shapes, and random ops. Those draw from plait's
// global generator, whatever `seed` a node has.
#include "formats/onnx/rules/families.hpp"
#include "ops/records.hpp"
#include "plait/random.hpp"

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

/// The ops whose names end in "Like" take their shape and default dtype from their input.
Type drawn_type(const Node& n, std::size_t /*output*/ = 0) {
  return {n.attr("dtype", n.has_input(0) ? n.input(0).dtype() : DType::float32)};
}

Shape drawn_shape(const Node& n) {
  return n.has_input(0) ? n.input(0).shape() : n.integers("shape");
}

Tensor normal_draw(const Node& n) {
  return normal(drawn_shape(n), n.attr("mean", 0.0), n.attr("scale", 1.0),
                {.dtype = drawn_type(n).dtype});
}

Tensor uniform_draw(const Node& n) {
  return uniform(drawn_shape(n), n.attr("low", 0.0), n.attr("high", 1.0),
                 {.dtype = drawn_type(n).dtype});
}

Tensor bernoulli_draw(const Node& n) {
  return astype(rand(n.input(0).shape()) < n.input(0), drawn_type(n).dtype);
}

Type class_type(const Node& n, std::size_t /*output*/ = 0) {
  return {n.attr("dtype", DType::int32)};
}

/// The Gumbel-max trick: among exponential waiting times with the rates exp(logit), each is the
/// shortest with its class's probability.
Tensor multinomial_draw(const Node& n) {
  const Tensor logits = expand_dims(widened(at_least(2, n.input(0))), 1);
  const Tensor waits = -log(rand({logits.shape(0), n.attr("sample_size", 1), logits.shape(2)}));
  return astype(argmax(logits - log(waits), 2), class_type(n).dtype);
}

/// The result of `drop`, and the mask of the elements that it kept.
Tensors with_mask(const Node& n, const auto& drop) {
  if (!n.wants(1)) return {drop(n.input(0))};
  const Tensor factors = drop(ones_like(n.input(0)));
  const Tensor kept = factors != 0;
  return {where(kept, n.input(0) * factors, 0),
          n.opset() < 10 ? astype(kept, factors.dtype()) : kept};
}

Type dropout_type(const Node& n, std::size_t output) {
  return {output == 0 || n.opset() < 10 ? n.input(0).dtype() : DType::bool_};
}

/// Dropout follows the Model's mode, unless its `training_mode` is pinned or is computed.
Tensors dropped_out(const Node& given) {
  enum Input : std::uint8_t { x, ratio, training_mode };
  Node n = given;
  const auto is_open = [&](Input i) {
    return n.has_input(i) && (n.input(i).is_variable() || !n.input(i).node().has_data());
  };
  const Rule deferred("Dropout", {.needs = Needs::values, .outputs = 2, .type = dropout_type},
                      dropped_out);
  if (is_open(training_mode) && !n.has(".pinned")) n.attributes.emplace_back(".pinned", true);
  if (!n.has(".pinned")) n.inputs.resize(training_mode);
  const bool follows = !n.has_input(training_mode);
  if (is_open(training_mode)) return deferred(n);
  if (!follows && !n.input(training_mode).item<bool>()) return with_mask(n, std::identity());
  if (is_open(ratio)) return deferred(n);

  const double p = n.has_input(ratio) ? n.input(ratio).item<double>() : n.attr("ratio", 0.5);
  return with_mask(n, [&](const Tensor& y) {
    return follows ? dropout_layer(y, p, replays_in_training().value_or(false)) : dropout(y, p);
  });
}

constexpr Traits drawing(std::string_view attributes, decltype(Traits::type) type = drawn_type) {
  return {.attributes = attributes, .needs = Needs::replay, .type = type};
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

      {"RandomNormal", drawing("dtype mean scale seed shape"), normal_draw},
      {"RandomNormalLike", drawing("dtype mean scale seed"), normal_draw},
      {"RandomUniform", drawing("dtype low high seed shape"), uniform_draw},
      {"RandomUniformLike", drawing("dtype low high seed"), uniform_draw},
      {"Bernoulli", drawing("dtype seed"), bernoulli_draw},
      {"Multinomial", drawing("dtype sample_size seed", class_type), multinomial_draw},
      {"Dropout", with_settings("ratio seed is_test", Needs::nothing, 2), dropped_out},
  };
}

}  // namespace plait::onnx
