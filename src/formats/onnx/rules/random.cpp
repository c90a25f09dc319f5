// Random numbers. They come from plait's global generator, whatever `seed` a node has.
#include "plait/random.hpp"

#include "formats/onnx/rules/families.hpp"
#include "ops/records.hpp"

namespace plait::onnx {
namespace {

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

Rules random_rules() {
  return {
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
