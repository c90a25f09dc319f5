// Recurrent layers, resizing, and the small ops of layers and losses.
#include "formats/onnx/export/rules.hpp"
#include "ops/network/layers.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "plait/sampling.hpp"

namespace plait::onnx {
namespace {

/// Smoothing needs the number of classes.
OnnxValue class_loss(const Site& n) {
  if (!n.is_ranked(0)) return {};
  const bool lacks_classes = n.input(0).shape(std::min(n.input(0).ndim() - 1, 1)) == unknown_dim;
  return lacks_classes && n.attr<double>("label_smoothing") > 0 ? OnnxValue() : n.by_definition();
}

OnnxValue unflattened(const Site& n) {
  const int axis = checked_axis(n.attr<int>("axis"));
  const Tensor shape = shape_of(n.input(0));
  return n.write(reshape(
      n.input(0), concat({slice(shape, 0, axis), n.vector("sizes"),
                          slice(shape, axis == -1 ? past_last_axis : axis + 1, past_last_axis)})));
}

OnnxValue gated(const Site& n) {
  const OnnxValues halves =
      n.builder.add("Split", {n[0]}, {{"axis", n.attr<int>("axis")}, {"num_outputs", 2}}, 2);
  return n.add("Mul", {halves[0], n.add("Sigmoid", {halves[1]})});
}

/// `rows` is the input as [batch, groups, the rest].
OnnxValue normalized_rows(const Site& n, const Tensor& rows) {
  Tensor y =
      reshape(layer_norm(rows, {}, {}, {.eps = n.attr<double>("eps")}), shape_of(n.input(0)));
  if (n.input(1).ndim() > 0) y = y * per_channel(n.input(1), n.shape(0).size());
  if (n.input(2).ndim() > 0) y = y + per_channel(n.input(2), n.shape(0).size());
  return n.write(y);
}

OnnxValue instance_normalized(const Site& n) {
  if (!n.is_ranked(0)) return {};
  if (n.input(1).ndim() == 0 || n.input(2).ndim() == 0)
    return normalized_rows(n, flatten(n.input(0), 2));
  return n.add("InstanceNormalization", n.operands(), {{"epsilon", n.attr<double>("eps")}});
}

OnnxValue group_normalized(const Site& n) {
  if (!n.is_ranked(0)) return {};
  const auto groups = n.attr<std::int64_t>("groups");
  if (n.shape(0).size() > 2 && groups == n.shape(0)[1]) return instance_normalized(n);
  return normalized_rows(n, unflatten(flatten(n.input(0), 1), 1, {groups, -1}));
}

Fields resize_fields(const Site& n) {
  using enum Interpolation;
  const auto mode = n.attr<Interpolation>("mode");
  constexpr const char* places = "coordinate_transformation_mode";
  if (mode == nearest) return {{places, "asymmetric"}, {"nearest_mode", "floor"}};
  if (mode == nearest_exact) return {{"nearest_mode", "round_prefer_ceil"}};
  Fields fields{{"mode", mode == cubic || mode == bicubic ? "cubic" : "linear"}};
  if (n.attr<bool>("align_corners")) fields.emplace_back(places, "align_corners");
  if (n.attr<bool>("antialias"))
    fields.insert(fields.end(),
                  {{"antialias", true}, {"exclude_outside", true}, {"cubic_coeff_a", -0.5}});
  return fields;
}

OnnxValue interpolated(const Site& n) {
  const bool aligned = n.attr<bool>("align_corners");
  if (!n.is_ranked(0) || n.attr<Interpolation>("mode") == Interpolation::area ||
      (aligned && n.attr<bool>("antialias")))
    return {};
  const int axes = n.input(0).ndim() - 2;
  const Tensor shape = shape_of(n.input(0));
  const auto to_sizes = [&](const Tensor& sizes) {
    const Tensor all = concat({slice(shape, 0, 2), broadcast_to(sizes, {axes})});
    return n.add("Resize", {n[0], {}, {}, n.write(all)}, resize_fields(n));
  };
  const auto count = n.attr<int>("scales");
  if (count == 0) return to_sizes(n.vector("size"));
  std::vector<double> scales{1, 1};
  for (int i = 0; i < axes; ++i)
    scales.push_back(n.attr<double>(fmt::format("scale_{}", i % count)));
  const Tensor factors = tensor(scales, {axes + 2});
  if (aligned || n.attr<bool>("recompute_scale_factor")) {
    return to_sizes(
        astype(slice(astype(shape, factors.dtype()) * factors, 2, axes + 2), DType::int64));
  }
  return n.add("Resize", {n[0], {}, n.write(astype(factors, DType::float32))}, resize_fields(n));
}

OnnxValue recurred(const Site& n) {
  using namespace recurrence;
  const auto kind = n.attr<CellKind>("kind");
  const std::int64_t size = n.input(weight_hh).shape(-1);
  if (size == unknown_dim || !is_standard_recurrence(n)) return {};
  // For each gate in ONNX's order, its index in PyTorch's order.
  const Integers order =
      std::array<Integers, 3>{{{0}, {1, 0, 2}, {0, 3, 1, 2}}}.at(static_cast<std::size_t>(kind));
  const auto reordered = [&](Input input) {
    const Tensors gates = split(n.input(input), Shape(order.size(), size));
    Tensors theirs;
    for (const std::int64_t gate : order) theirs.push_back(gates[gate]);
    return concat(theirs);
  };
  const auto one_direction = [&](const Tensor& x) { return n.write(expand_dims(x, 0)); };
  const auto is_given = [&](Input input) { return n.input(input).ndim() > 0; };
  OnnxValues operands{
      n[sequence], one_direction(reordered(weight_ih)), one_direction(reordered(weight_hh)),
      is_given(bias_ih) ? one_direction(concat({reordered(bias_ih), reordered(bias_hh)}))
                        : OnnxValue(),
      is_given(step_counts) ? n.write(astype(n.input(step_counts), DType::int32)) : OnnxValue()};
  for (const Input state : {first_h, first_c})
    operands.push_back(is_given(state) ? one_direction(n.input(state)) : OnnxValue());

  Fields fields{{"hidden_size", size},
                {"direction", n.attr<bool>("reverse") ? "reverse" : "forward"}};
  if (kind == CellKind::gru) fields.emplace_back("linear_before_reset", true);
  if (n.has("activations")) fields.emplace_back("activations", Texts{"Relu"});
  OnnxValues results =
      n.builder.add(std::array{"RNN", "GRU", "LSTM"}.at(static_cast<std::size_t>(kind)), operands,
                    fields, 1 + states_of(kind));
  results[0] = n.add("Squeeze", {results[0], n.builder.list({1})});
  return n.add("Concat", results, {{"axis", 0}});
}

/// ONNX has no assertion, but an out-of-range index is an error. The output's shape depends on that
/// Gather, so that no runtime can drop it.
OnnxValue asserted(const Site& n) {
  const Tensor number = astype(n.input(1), DType::int64);
  const Tensor too_low = number < n.attr<std::int64_t>("lowest");
  const Tensor fails = logical_or(too_low, number > n.attr<std::int64_t>("highest"));
  const OnnxValue zero =
      n.add("Gather", {n.builder.list({0}), n.write(astype(fails, DType::int64))});
  return n.add("Reshape", {n[0], n.add("Add", {n.add("Shape", {n[0]}), zero})},
               {{"allowzero", true}});
}

OnnxValue as_in_evaluation(const Site& n) {
  n.lose_in_training(n.attr<std::string>(".op"));
  return n[0];
}

}  // namespace

ExportRules layer_export_rules() {
  return {
      {"rnn", recurred},
      {"gru", recurred},
      {"lstm", recurred},
      {"interpolate", interpolated},
      {"group_norm", group_normalized},
      {"instance_norm", instance_normalized},
      {"unflatten", unflattened},
      {"assert", asserted},
      {"in_training", as_in_evaluation},
      {"glu", gated},
      {"prelu", expanded_by_rank},
      {"hardtanh", [](const Site& n) { return n.by_definition(); }},
      {"loss_sum", [](const Site& n) { return n.by_definition(); }},
      {"binary_cross_entropy",
       [](const Site& n) { return n.is_ranked(0) ? n.by_definition() : OnnxValue(); }},
      {"cross_entropy", class_loss},
      {"nll_loss", class_loss},
  };
}

}  // namespace plait::onnx
