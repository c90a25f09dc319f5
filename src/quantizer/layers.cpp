#include "quantizer/layers.hpp"

#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/pattern.hpp"
#include "core/support/names.hpp"
#include "core/tensor/convert.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/activations.hpp"
#include "plait/autograd.hpp"

namespace plait::quantizer {
namespace {

/// Whether `x` is the op by which a convolution of dynamic size gets its bias.
bool adds_bias(const Tensor& x) {
  return x.node().op->name == "convolution" && !Call(x).has("groups");
}

/// Whether the node holds float weights that have not been quantised before.
bool is_weight(const Tensor& x, FixedNodes& fixed) {
  const auto is_quantized = [](const Tensor& y) {
    return reads_stored(y.node()) || (y.node().is_recorded() && y.node().op->unpacks);
  };
  return (x.dtype() == DType::float32 || is_half(x.dtype())) && fixed.contains(x) &&
         has_static_shape(x) && x.size() > 0 &&
         std::ranges::none_of(topological_order({x}), is_quantized);
}

/// Whether it picks whole rows of a table, as take() does before and after it expands.
bool picks_rows(const Tensor& x) {
  const Tensor& table = input_of(x, 0);
  if (table.ndim() < 2 || Call(x).axis() != table.ndim() - 2 ||
      table.size() != table.shape(-2) * table.shape(-1))
    return false;
  return !is_op(x, gather_op) || (has_ranks(x) && input_of(x, 1).shape(-1) == 1);
}

std::optional<Layer::Kind> kind_of(const Tensor& x, FixedNodes& fixed) {
  if (is_op(x, gather_op) || x.node().op->name == "take")
    return is_weight(input_of(x, 0), fixed) && picks_rows(x) ? std::optional(Layer::Kind::embedding)
                                                             : std::nullopt;
  if ((!is_op(x, convolution_op) && !is_op(x, matmul_op)) || !is_weight(input_of(x, 1), fixed))
    return std::nullopt;
  if (is_op(x, convolution_op)) return Layer::Kind::convolution;
  return input_of(x, 1).ndim() == 2 ? std::optional(Layer::Kind::matmul) : std::nullopt;
}

/// Whether input `slot` is a weight of an op that has no kernel for codes, such as a recurrent
/// layer.
bool is_other_weight(const Tensor& x, std::size_t slot, FixedNodes& fixed) {
  // A smaller matrix is a bias, or a set of them.
  constexpr std::int64_t least_side = 8;
  const Call call(x);
  const std::string name =
      lower_case(x.node().op->name == "onnx" ? call.attr<std::string>(".op") : x.node().op->name);
  const Tensor& weight = call.input(slot);
  const auto is_long = [](std::int64_t size) { return size >= least_side; };
  return is_among(name, {"conv_transpose", "convtranspose", "convolution_input_gradient", "rnn",
                         "gru", "lstm", "einsum", "matmul", "rule"}) &&
         is_weight(weight, fixed) && std::ranges::count_if(weight.shape(), is_long) > 1 &&
         !variables_read({{}, {weight}}).empty();
}

/// The bias that `sum` adds to the layer, if it does.
Tensor bias_in(const Tensor& sum, const Layer& layer, FixedNodes& fixed) {
  if (!is_op(sum, add_op) && !adds_bias(sum)) return {};
  const Tensor& term = input_of(sum, same_node(input_of(sum, 0), layer.node) ? 1 : 0);
  const bool convolves = layer.kind == Layer::Kind::convolution;
  const int axes = convolves ? layer.weight().ndim() - 1 : 1;
  const std::int64_t channels = layer.weight().shape(convolves ? 0 : 1);
  if (!fixed.contains(term) || !has_static_shape(term) || term.size() != channels ||
      term.dtype() != layer.node.dtype())
    return {};
  const bool is_by_channel = term.ndim() >= axes && term.ndim() <= axes + (convolves ? 1 : 0) &&
                             term.shape(-axes) == channels;
  return adds_bias(sum) || is_by_channel ? term : Tensor();
}

/// The public pad() as the primitive, which it would become only once all sizes are known.
Tensor as_primitive_pad(const Call& call) {
  const Shape& pads = call.ints("pads");
  const Shape& shape = call.shape(0);
  Shape before(shape.size());
  Shape after(shape.size());
  for (std::size_t i = 0; i < pads.size(); ++i) {
    const std::size_t axis = shape.size() - 1 - (i / 2);
    if (pads[i] < 0 || (pads[i] > 0 && shape[axis] == unknown_dim)) return {};
    (i % 2 == 0 ? before : after)[axis] = pads[i];
  }
  return apply(pad_op, call.inputs(),
               {{"before", before}, {"after", after}, {"step", Shape(shape.size(), 1)}});
}

/// The ops that wait for a mode or for sizes, in the forms that the passes know.
Tensor for_evaluation(const Tensor& x) {
  const Op& op = *x.node().op;
  const Call call(x);
  if (is_among(op.name, {"dropout", "in_training", "count_batch"}) && op.expand != nullptr)
    return call.input(0);
  if ((op.name == "batch_norm" && call.has("momentum")) || (adds_bias(x) && has_ranks(x)))
    return op.expand(call);
  if (op.name == "pad" && call.has("mode") && has_ranks(x) &&
      call.attr<PadMode>("mode") == PadMode::constant)
    return as_primitive_pad(call);
  if (&op == &mean_op && has_ranks(x) && !call.attr<bool>("keepdims"))
    return squeeze(mean(call.input(0), call.axes(), keepdims), call.axes());
  if (&op == &identity_op) return call.input(0);
  if (&op == &hardtanh_op) return op.decompose(call);
  return &op == &silu_op ? call.input(0) * sigmoid(call.input(0)) : Tensor();
}

}  // namespace

std::vector<Layer> find_layers(const Dag& graph) {
  FixedNodes fixed(graph, true);
  const NodeMap<int> uses = count_uses(graph);
  std::vector<Layer> layers;
  NodeMap<std::size_t> may_have_bias;
  for (const Tensor& x : fixed.ops_to_run(graph.roots())) {
    for (const Tensor& input : x.node().inputs) {
      if (!may_have_bias.contains(&input.node())) continue;
      Layer& layer = layers[may_have_bias.at(&input.node())];
      layer.bias = bias_in(x, layer, fixed);
      if (layer.bias.defined()) layer.biased = x;
    }
    const std::optional<Layer::Kind> kind = kind_of(x, fixed);
    for (std::size_t slot = 0; !kind && slot < x.node().inputs.size(); ++slot) {
      if (is_other_weight(x, slot, fixed)) layers.push_back({Layer::Kind::other, x, slot});
    }
    if (!kind) continue;
    layers.push_back({*kind, x, kind == Layer::Kind::embedding ? 0U : 1U});
    if (layers.back().is_product() && uses.at(&x.node()) == 1)
      may_have_bias[&x.node()] = layers.size() - 1;
  }
  return layers;
}

Dag with_norms_folded(const Dag& graph, Device device) {
  const Dag plain = sink_permutes(rewrite(
      graph, [](const Tensor& x, const Tensor& /*original*/) { return for_evaluation(x); }));
  FixedNodes fixed(plain, true);
  Assumptions assumptions(nullptr, device);
  return rewrite(fold_scales(plain, fixed, assumptions, DType::float32),
                 [](const Tensor& x, const Tensor& /*original*/) {
                   const bool knows_image =
                       has_ranks(x) && x.ndim() > 2 &&
                       std::count(x.shape().begin() + 2, x.shape().end(), unknown_dim) == 0;
                   return knows_image ? with_padding_folded(x) : Tensor();
                 });
}

Tensor value_of(const Tensor& fixed) {
  const UntracedScope eagerly;
  const NoGrad no_grad;
  return replay({{}, {fixed}}, {}).front().to(Device());
}

Dag with_variables(const Dag& graph, const std::function<Tensor(const Tensor&)>& renewed) {
  NodeMap<Tensor> copies;
  const auto renew = [&](Tensors nodes) {
    for (Tensor& x : nodes) {
      if (const auto found = copies.find(&x.node()); found != copies.end()) x = found->second;
    }
    return nodes;
  };
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& old = x.node();
    if (!old.is_recorded() && !old.is_reading()) continue;
    Node& copy = (copies[&old] = copy_with(old, renew(old.inputs), renew(old.after))).node();
    if (old.source.defined()) copy.source = renewed(old.source);
    for (Attribute& attribute : copy.attributes) {
      if (auto* body = std::get_if<std::shared_ptr<const Dag>>(&attribute.value))
        *body = std::make_shared<const Dag>(with_variables(**body, renewed));
    }
  }
  Dag result{renew(graph.inputs), renew(graph.outputs), {}, renew(graph.effects)};
  for (const auto& [variable, value] : graph.updates)
    result.updates.push_back({renewed(variable), value.defined() ? renew({value}).front() : value});
  return result;
}

}  // namespace plait::quantizer
