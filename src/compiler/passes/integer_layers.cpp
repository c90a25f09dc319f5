// Turns quantised matmuls and convolutions, and float ones between dequantised operands, into
// integer products. Each then takes over the scale, the bias and the quantisation that follow it.
#include <algorithm>
#include <cmath>

#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/pattern.hpp"
#include "compiler/passes/quantized.hpp"
#include "ops/convolution/window.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

/// Whether `values` has one number in all, or one for each index of `axis` of a tensor of `rank`.
bool varies_only_along(const Tensor& values, int axis, int rank) {
  const int own = axis - rank;
  return values.ndim() <= rank &&
         (values.size() == 1 || (values.ndim() >= -own && values.size() == values.shape(own)));
}

Tensor as_vector(const Tensor& values) {
  return values.size() == 1 ? reshape(values, Shape{}) : flatten(values);
}

int filter_axis(const Tensor& product) { return convolves(Call(product)) ? 1 : product.ndim() - 1; }

Tensor with_changes(const Tensor& product, Tensors inputs, const Attributes& changes = {}) {
  Attributes attributes = product.node().attributes;
  for (const Attribute& change : changes)
    *std::ranges::find(attributes, change.name, &Attribute::name) = change;
  return apply(integer_product_op, std::move(inputs), std::move(attributes));
}

/// A quantisation, after a clip to [lowest, highest].
struct Quantization {
  CodeMap map;
  double lowest = -HUGE_VAL;
  double highest = HUGE_VAL;

  [[nodiscard]] double code(double x) const {
    const float steps = static_cast<float>(x) / static_cast<float>(map.scale);
    return std::clamp(std::nearbyint(steps) + map.zero, 0.0, 255.0);
  }
};

Tensor requantized(const Tensor& product, const Quantization& to) {
  using namespace integer_product;
  Tensors in = product.node().inputs;
  for (const Input i : {scale, shift}) in[i] = in[i] / to.map.scale;
  return with_changes(product, std::move(in),
                      {{"dtype", DType::uint8},
                       {"lowest", to.code(to.lowest)},
                       {"highest", to.code(to.highest)},
                       {"zero", to.map.zero}});
}

/// For the sum of `own`, which dequantises a product's codes, and `other`.
Tensor with_residual(const Tensor& own, const Tensor& other, const Quantization& to) {
  const Tensor& product = input_of(own, 0);
  const std::optional<CodeMap> first = code_map_of(own);
  const std::optional<CodeMap> second = code_map_of(other);
  if (!first || !second || own.shape() != other.shape() || Call(product).has("sum") ||
      first->zero != Call(product).attr<double>("zero"))
    return {};
  Tensors inputs = product.node().inputs;
  inputs.push_back(input_of(other, 0));
  Attributes attributes = product.node().attributes;
  attributes.emplace_back(
      "sum", std::vector{first->scale / to.map.scale, second->scale / to.map.scale, second->zero,
                         to.code(to.lowest), to.code(to.highest), to.map.zero});
  return apply(integer_product_op, std::move(inputs), std::move(attributes));
}

class LayerRaiser {
 public:
  LayerRaiser(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, const Target& target)
      : uses_(count_uses(graph)), fixed_(fixed), assumptions_(assumptions), target_(target) {}

  Tensor operator()(const Tensor& x, const Tensor& original) {
    if (fixed_.contains(x)) return {};
    if (is_op(x, convolution_op) || is_op(x, matmul_op)) {
      if (Tensor product = from_floats(x); product.defined()) return product;
    }
    if (Tensor product = raise_block_layer(x, fixed_, assumptions_); product.defined())
      return product;
    if (is_op(x, gather_op)) return gather_codes(x, fixed_);
    if (is_op(x, quantized_convolution_op) || is_op(x, quantized_matmul_op)) return from_codes(x);
    if (is_op(x, quantize_op)) return with_quantization(x, original);
    if (is_op(x, astype_op) && x.dtype() == DType::float32 && is_open(x, original, 0, DType::int32))
      return with_changes(input_of(x, 0), input_of(x, 0).node().inputs, {{"dtype", x.dtype()}});
    if (!is_op(x, add_op) && !is_op(x, multiply_op)) return {};
    for (const std::size_t i : {0, 1}) {
      if (is_open(x, original, i, DType::float32)) return with_term(x, i);
    }
    return {};
  }

 private:
  /// Whether input `i` of `x` is an integer product of this dtype that nothing else uses.
  bool is_open(const Tensor& x, const Tensor& original, std::size_t i, DType dtype) const {
    return is_op(input_of(x, i), integer_product_op) && input_of(x, i).dtype() == dtype &&
           uses_.at(&input_of(original, i).node()) == 1;
  }

  /// The product for the layer `x`, whose `scale` and `bias` broadcast to it. Undefined if it does
  /// not have that form, or if the device declines it.
  Tensor product_for(const Tensor& x, const Quantized& a, Quantized b, const Tensor& bias,
                     const Tensor& scale, DType dtype) {
    const bool is_convolution = Call(x).has("groups");
    if (!is_convolution && (b.codes.ndim() != 2 || a.codes.ndim() < 2)) return {};
    if (!is_convolution) b = b.transposed();
    const int axis = is_convolution ? 1 : x.ndim() - 1;
    if (!is_8_bit(a.codes) || !is_8_bit(b.codes) || !fixed_.contains(b.codes) ||
        !fixed_.contains(b.zero) || a.zero.size() != 1 ||
        !varies_only_along(b.zero, 0, b.codes.ndim()) || !varies_only_along(bias, axis, x.ndim()) ||
        !varies_only_along(scale, axis, x.ndim()))
      return {};
    b = b.as(DType::int8, true);
    if (is_zero(b.zero, assumptions_)) b.zero = real_number(0);
    const Quantized input = a.as(DType::uint8);
    Attributes attributes{{"dtype", dtype}, {"lowest", 0.0}, {"highest", 0.0}, {"zero", 0.0}};
    std::ranges::copy_if(
        x.node().attributes, std::back_inserter(attributes),
        [](const Attribute& each) { return each.name != "dtype" && each.name != ".given"; });
    Tensor product = apply(integer_product_op,
                           {input.codes, b.codes, as_vector(input.zero), as_vector(b.zero),
                            as_vector(bias), as_vector(scale), real_number(-0.0)},
                           std::move(attributes));
    return target_.claims(Call(product), dtype) ? product : Tensor();
  }

  Tensor from_floats(const Tensor& x) {
    const std::optional<Quantized> a = source_of(input_of(x, 0));
    if (!a || a->scale.size() != 1) return {};
    const std::optional<Quantized> b = source_of(input_of(x, 1));
    const bool is_convolution = is_op(x, convolution_op);
    const int rank = input_of(x, 1).ndim();
    if (!b || !varies_only_along(b->scale, is_convolution ? 0 : rank - 1, rank)) return {};
    const Tensor scale = flatten(b->scale * a->scale);
    return product_for(x, *a, *b, real_number(0),
                       is_convolution ? per_channel(scale, x.ndim()) : scale, x.dtype());
  }

  Tensor from_codes(const Tensor& x) {
    using namespace quantized_product;
    Tensors in = inputs_with_omitted(Call(x));
    in.resize(a_scale + 1);
    const bool requantizes = in[result_zero].defined();
    const std::optional<double> zero = requantizes ? number_in(in[result_zero]) : 0;
    const DType dtype = requantizes ? DType::float32 : x.dtype();
    if (in[a_scale].defined() || !zero || (requantizes && !is_8_bit(x)) ||
        (dtype != DType::float32 && dtype != DType::int32))
      return {};
    Tensor y = product_for(x, {in[a], or_number(in[a_zero], 0)}, {in[b], or_number(in[b_zero], 0)},
                           or_number(in[bias], 0), or_number(in[scale], 1), dtype);
    if (!y.defined() || !requantizes) return y;
    const bool is_signed = x.dtype() == DType::int8;
    y = requantized(y, {{1, *zero + (is_signed ? 128 : 0)}});
    return is_signed ? shifted_codes(y) : y;
  }

  /// For the addition or multiplication `x` of its input `i`.
  static Tensor with_term(const Tensor& x, std::size_t i) {
    using namespace integer_product;
    const Tensor& product = input_of(x, i);
    const Tensor& term = input_of(x, 1 - i);
    Tensors in = product.node().inputs;
    const bool scales = is_op(x, multiply_op);
    if (term.dtype() != DType::float32 || x.shape() != product.shape() ||
        !varies_only_along(term, filter_axis(product), x.ndim()) || number_in(in[shift]) != 0.0 ||
        (scales && number_in(in[scale]) != 1.0))
      return {};
    in[scales ? scale : shift] = as_vector(term);
    return with_changes(product, std::move(in));
  }

  Tensor with_quantization(const Tensor& x, const Tensor& original) const {
    const std::optional<CodeMap> map = code_map_of(x);
    if (!map) return {};
    Quantization to{*map};
    // A node, and the one that it was rewritten from.
    Tensor y = x;
    Tensor old = original;
    const auto enter = [&](std::size_t i, const Op& op) {
      const Tensor& next = input_of(old, i);
      if (!is_op(input_of(y, i), op) || !is_op(next, op) || uses_.at(&next.node()) != 1 ||
          next.shape() != x.shape())
        return false;
      std::tie(y, old) = std::pair(input_of(y, i), next);
      return true;
    };
    if (enter(0, relu_op)) {
      to.lowest = 0;
    } else if (enter(0, hardtanh_op)) {
      std::tie(to.lowest, to.highest) =
          std::pair(Call(y).attr<double>("min"), Call(y).attr<double>("max"));
    } else if (enter(0, clip_op)) {
      to.lowest = number_in(input_of(y, 1)).value_or(NAN);
      to.highest = number_in(input_of(y, 2)).value_or(NAN);
    }
    if (!(to.lowest <= to.highest)) return {};
    if (is_open(y, old, 0, DType::float32) && input_of(y, 0).shape() == x.shape())
      return requantized(input_of(y, 0), to);
    if (!enter(0, add_op)) return {};
    // The later term takes the other, which is then ready.
    const std::size_t later = input_of(old, 0).node().id > input_of(old, 1).node().id ? 0 : 1;
    const Tensor other = input_of(y, 1 - later);
    return enter(later, dequantize_op) && is_open(y, old, 0, DType::uint8)
               ? with_residual(y, other, to)
               : Tensor();
  }

  NodeMap<int> uses_;
  FixedNodes& fixed_;
  Assumptions& assumptions_;
  const Target& target_;
};

}  // namespace

Dag raise_integer_layers(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions,
                         const Target& target) {
  const auto is_quantized = [](const Tensor& x) {
    return is_op(x, dequantize_op) || is_op(x, block_matmul_op) || is_op(x, quantized_matmul_op) ||
           is_op(x, quantized_convolution_op);
  };
  if (std::ranges::none_of(topological_order(graph.roots()), is_quantized)) return graph;
  if (!target.limits().multiplies_codes) {
    return simplify(rewrite(graph, [&](const Tensor& x, const Tensor& /*original*/) {
      if (fixed.contains(x)) return Tensor();
      if (is_op(x, gather_op)) return gather_codes(x, fixed);
      const Tensor product = raise_code_matmul(x, fixed, assumptions, target);
      return product.defined() ? product : raise_block_layer(x, fixed, assumptions);
    }));
  }
  const Dag direct = stay_in_codes(graph, fixed);
  return simplify(rewrite(direct, LayerRaiser(direct, fixed, assumptions, target)));
}

}  // namespace plait
