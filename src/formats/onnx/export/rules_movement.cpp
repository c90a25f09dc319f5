// Ops that reshape, slice, concatenate and pad.
#include <limits>

#include "formats/onnx/export/rules.hpp"

namespace plait::onnx {
namespace {

/// The source of `x`, before any chain of reshapes.
Tensor unshaped(Tensor x) {
  while (!x.node().has_data() && x.node().op != nullptr &&
         is_among(x.node().op->name, {"reshape", "flatten", "squeeze", "expand_dims"})) {
    x = Tensor(x.node().inputs[0]);
  }
  return x;
}

OnnxValue reshaped(const Site& n) {
  const Tensor source = unshaped(n.input(0));
  if (has_static_shape(source) && has_static_shape(n.output()) &&
      source.shape() == n.output().shape()) {
    return n.write(source);
  }
  const bool may_be_empty = n.is_pending("shape") || std::ranges::count(n.ints("shape"), 0) > 0;
  return n.add("Reshape", {n.write(source), n.write(n.vector("shape"))},
               may_be_empty ? Fields{{"allowzero", true}} : Fields{});
}

OnnxValue flattened(const Site& n) {
  const auto start = n.attr<std::int64_t>("start");
  const auto end = n.attr<std::int64_t>("end");
  if (start == 1 && end == -1) return n.add("Flatten", {n[0]}, {{"axis", 1}});
  if (const Shape& shape = n.output().node().type.shape;
      std::ranges::count(shape, unknown_dim) == 1 && std::ranges::count(shape, 0) == 0) {
    const Tensor source = unshaped(n.input(0));
    const Shape& from = source.node().type.shape;
    const bool keeps_rows = shape.size() == 2 && shape[1] != unknown_dim && !from.empty() &&
                            element_count({from.begin() + 1, from.end()}) == shape[1];
    return keeps_rows ? n.add("Flatten", {n.write(source)}, {{"axis", 1}})
                      : n.add("Reshape", {n.write(source), n.builder.list(shape)});
  }
  const auto sizes = [&](std::int64_t first, std::int64_t last) {
    return n.add("Shape", {n[0]}, {{"start", first}, {"end", last}});
  };
  const std::int64_t stop = end == -1 ? past_last_axis : end + 1;
  const OnnxValue shape = n.add(
      "Concat",
      {sizes(0, start), n.add("ReduceProd", {sizes(start, stop)}), sizes(stop, past_last_axis)},
      {{"axis", 0}});
  return n.add("Reshape", {n[0], shape}, {{"allowzero", true}});
}

OnnxValue permuted(const Site& n) {
  if (n.is_pending("axes")) return {};
  Integers axes = n.ints("axes");
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, axes.size());
  return n.add("Transpose", {n[0]}, axes.empty() ? Fields{} : Fields{{"perm", axes}});
}

/// With a negative step and a start before the first element, ONNX still takes that element, and
/// Python does not.
Tensor stops_of(const Site& n) {
  Tensor stops = n.vector("stops");
  const Tensor starts = n.vector("starts");
  const Tensor steps = n.vector("steps");
  if (!starts.node().has_data() || !steps.node().has_data() || steps.size() == 0) return stops;
  const Tensor at_risk = logical_and(steps < 0, starts < -1);
  if (!any(at_risk).item<bool>()) return stops;
  const Tensor axes = n.vector("axes");
  const Tensor sizes = take(shape_of(n.input(0)), axes.size() == 0 ? arange(steps.size()) : axes);
  return where(logical_and(at_risk, starts < -sizes), 0, stops);
}

OnnxValue sliced(const Site& n) {
  return n.add("Slice", {n[0], n.write(n.vector("starts")), n.write(stops_of(n)),
                         n.optional_list("axes"), n.optional_list("steps")});
}

OnnxValue flipped(const Site& n) {
  if (n.is_pending("axes")) return {};
  if (n.ints("axes").empty()) return expanded_by_rank(n);
  const std::size_t count = n.ints("axes").size();
  const OnnxValue minus_one = n.builder.list(Integers(count, -1));
  const OnnxValue stops = n.builder.list(Integers(count, std::numeric_limits<std::int64_t>::min()));
  return n.add("Slice", {n[0], minus_one, stops, n.optional_list("axes"), minus_one});
}

OnnxValue unfolded(const Site& n) {
  if (!n.is_ranked(0)) return {};
  const int axis = n.axis();
  const auto dilation = n.attr<std::int64_t>("dilation");
  const std::int64_t reach = element_count({n.attr<std::int64_t>("size") - 1, dilation});
  const Tensor starts = arange(0, extent(n.input(0), axis) - reach, n.attr<std::int64_t>("step"));
  const Tensor positions = expand_dims(starts, 1) + arange(0, reach + 1, dilation);
  Integers order = axes_between(0, n.output().ndim());
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return n.add("Transpose", {n.add("Gather", {n[0], n.write(positions)}, {{"axis", axis}})},
               {{"perm", order}});
}

/// ONNX needs a count for each axis, whereas plait pads the shorter of shape and counts with ones.
OnnxValue tiled(const Site& n) {
  const Tensor counts = n.vector("repetitions");
  if (n.is_ranked(0) && counts.shape(0) == n.input(0).ndim()) {
    return n.add("Tile", {n[0], n.write(counts)});
  }
  const Tensor ones = ones_like(shape_of(n.input(0)));
  const Tensor given = shape_of(counts);
  const Tensor missing = maximum(shape_of(ones) - given, 0);
  return n.add("Tile", {n.add("Expand", {n[0], n.write(ones_like(counts))}),
                        n.write(concat({slice(ones, 0, missing), counts}))});
}

/// The primitive pad op, which may also pad between the elements.
OnnxValue spaced(const Site& n) {
  const Integers& steps = n.ints("step");
  Integers pads = n.ints("before");
  pads.insert(pads.end(), n.ints("after").begin(), n.ints("after").end());
  OnnxValue x = n[0];
  for (int axis = 0; axis < std::ssize(steps); ++axis) {
    const std::int64_t size = n.shape(0)[axis];
    if (steps[axis] == 1 || size == 0) continue;
    // All the interior padding is gathered from one element of padding at the end.
    Integers sources(((size - 1) * steps[axis]) + 1, size);
    for (std::int64_t i = 0; i < size; ++i) sources[i * steps[axis]] = i;
    const OnnxValue longer =
        n.add("Pad", {x, n.builder.list({0, 1}), n[1], n.builder.list({axis})});
    x = n.add("Gather", {longer, n.builder.list(sources)}, {{"axis", axis}});
  }
  return n.add("Pad", {x, n.builder.list(pads), n[1]});
}

OnnxValue padded(const Site& n) {
  static const std::map<PadMode, const char*> modes{{PadMode::constant, "constant"},
                                                    {PadMode::reflect, "reflect"},
                                                    {PadMode::replicate, "edge"},
                                                    {PadMode::circular, "wrap"}};
  if (!n.has("pads")) return spaced(n);
  const Tensor pairs = n.vector("pads");
  if (pairs.size() == unknown_dim) return {};
  if (pairs.size() == 0) return n[0];
  const auto mode = n.attr<PadMode>("mode");
  if (mode == PadMode::circular) n.require_opset(19);
  const Tensor sides = matrix_transpose(reshape(pairs, {-1, 2}));
  const std::int64_t count = pairs.size() / 2;
  // ONNX Runtime fails when it moves a Transpose past a Pad that lists its axes.
  if (n.is_ranked(0)) {
    const Tensor all = pad(flip(sides, 1), {n.input(0).ndim() - count, 0});
    return n.add("Pad", {n[0], n.write(flatten(all)), n[1]}, {{"mode", modes.at(mode)}});
  }
  return n.add("Pad", {n[0], n.write(flatten(sides)), n[1], n.write(-1 - arange(count))},
               {{"mode", modes.at(mode)}});
}

OnnxValue counted(const Site& n) {
  const bool real = std::ranges::any_of(n.inputs(), is_floating, &Tensor::dtype);
  const DType wide = real ? DType::float64 : DType::int64;
  OnnxValues bounds;
  for (const Tensor& x : n.inputs()) bounds.push_back(n.write(reshape(astype(x, wide), Shape{})));
  const OnnxValue range = n.add("Range", bounds);
  return n.dtype() == wide ? range : n.builder.cast(range, n.dtype());
}

}  // namespace

ExportRules movement_export_rules() {
  return {
      {"shape_of", [](const Site& n) { return n.add("Shape", {n[0]}); }},
      {"arange", counted},
      {"reshape", reshaped},
      {"flatten", flattened},
      {"squeeze",
       [](const Site& n) {
         return n.add("Squeeze", {n[0], n.has("axes") ? n.optional_list("axes") : OnnxValue()});
       }},
      {"expand_dims",
       [](const Site& n) { return n.add("Unsqueeze", {n[0], n.write(n.vector("axes"))}); }},
      {"permute_dims", permuted},
      {"transpose", expanded_by_rank},
      {"broadcast_to",
       [](const Site& n) { return n.add("Expand", {n[0], n.write(n.vector("shape"))}); }},
      // A size of -1 keeps the input's size, as a size of 1 does in ONNX.
      {"expand",
       [](const Site& n) { return n.add("Expand", {n[0], n.write(abs(n.vector("shape")))}); }},
      {"slice", sliced},
      {"flip", flipped},
      {"unfold", unfolded},
      {"concat", [](const Site& n) { return n.add_on_axis("Concat", n.operands()); }},
      {"tile", tiled},
      {"pad", padded},
      {"triangle",
       [](const Site& n) {
         return n.add("Trilu", {n[0], n.write(reshape(n.vector("k"), Shape{}))},
                      {{"upper", n.attr<bool>("upper")}});
       }},
  };
}

}  // namespace plait::onnx
