// Ops that reshape, slice, concatenate and pad.
#include <map>
#include <numeric>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

/// A size of 0 stands for the input's size on that axis, unless `allowzero`.
Tensor reshaped(const Node& n) {
  const Tensor& x = n.input(0);
  Shape shape = n.has("shape") ? n.integers("shape") : Ints(n.input(1)).values();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !n.attr("allowzero", false)) shape[axis] = x.shape(axis);
  }
  return reshape(x, shape);
}

Tensor as_matrix(const Node& n) {
  const Tensor& x = n.input(0);
  const int given = n.attr("axis", 1);
  const int axis = given == x.ndim() ? given : normalize_axis(given, x.ndim());
  // An extra axis of size 1 at each end gives both the rows and the columns an axis to merge.
  return flatten(flatten(expand_dims(x, {0, -1}), axis + 1), 0, axis);
}

/// Unlike in broadcast_to(), the input may be larger than the given shape.
Tensor expanded(const Node& n) {
  const Shape shape = Ints(n.input(1)).values();
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail("cannot expand to a negative size");
  }
  return broadcast_to(n.input(0), broadcast_shapes(n.input(0).shape(), shape));
}

Tensors pieces(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  const std::int64_t length = x.shape(axis);
  const std::int64_t count = n.output_count();
  Integers sizes = n.ints("split", 1).values();
  if (sizes.empty()) {
    for (std::int64_t rest = length; std::ssize(sizes) < count; rest -= sizes.back()) {
      sizes.push_back(std::min(ceil_div(length, count), rest));
    }
  }
  if (std::ssize(sizes) != count || std::ranges::min(sizes) < 0 ||
      std::ranges::max(sizes) > length || std::reduce(sizes.begin(), sizes.end()) != length) {
    fail("cannot split a length of {} into {} pieces of the sizes {}", length, count,
         to_string(sizes));
  }
  return split(x, sizes, axis);
}

Tensor sliced(const Node& n) {
  const Tensor& x = n.input(0);
  const SliceOptions options{.axes = n.ints("axes", 3), .steps = n.ints("steps", 4)};
  Ints starts = n.ints("starts", 1);
  const auto backward = [](std::int64_t step) { return step < 0; };
  if (options.steps.pending().defined() || std::ranges::any_of(options.steps.values(), backward)) {
    // When stepping backward from before the first element, ONNX takes that element; Python does
    // not.
    const Tensor axes = n.has_input(3) ? n.input(3) : arange(shape_of(n.input(1)));
    starts = maximum(n.input(1), -take(shape_of(x), axes));
  }
  return slice(x, starts, n.ints("ends", 2), options);
}

Tensor padded(const Node& n) {
  static const std::map<std::string_view, PadMode> modes{{"constant", PadMode::constant},
                                                         {"reflect", PadMode::reflect},
                                                         {"edge", PadMode::replicate},
                                                         {"wrap", PadMode::circular}};
  const Tensor& x = n.input(0);
  const bool has_value = n.has_input(2) && n.input(2).size() > 0;
  return pad_axes(x, n.has_input(3) ? Ints(n.input(3)).values() : axes_between(0, x.ndim()),
                  n.ints("pads", 1).values(),
                  {.mode = modes.at(n.attr("mode", "constant")),
                   .value = has_value ? number_in(n.input(2)) : Scalar(n.attr("value", 0.0))});
}

/// If the change of size is odd, the extra element is cropped or padded at the end.
Tensor center_crop_pad(const Node& n) {
  const Tensor& x = n.input(0);
  const Integers axes = n.attr("axes", axes_between(0, x.ndim()));
  const Integers sizes = Ints(n.input(1)).values();
  if (sizes.size() != axes.size() || (!sizes.empty() && std::ranges::min(sizes) < 0)) {
    fail("{} axes cannot take the sizes {}", axes.size(), to_string(sizes));
  }
  Integers amounts(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes[i] - x.shape()[normalize_axis(axes[i], x.ndim())];
    amounts[i] = growth / 2;
    amounts[axes.size() + i] = growth - amounts[i];
  }
  return pad_axes(x, axes, amounts);
}

Tensor triangle(const Node& n) {
  const Ints diagonal = n.has_input(1) ? Ints(n.input(1)) : Ints(0);
  return n.attr("upper", true) ? triu(n.input(0), diagonal) : tril(n.input(0), diagonal);
}

std::int64_t block_size_of(const Node& n) {
  const int size = n.attr("blocksize", 0);
  if (size <= 0) fail("the block size must be positive, not {}", size);
  return size;
}

/// Whether the position within a block is the outer part of a channel's index.
bool is_depth_first(const Node& n) { return n.attr("mode", "DCR") == "DCR"; }

Tensor depth_to_space(const Node& n) {
  const Tensor x = at_least(4, n.input(0));
  const std::int64_t size = block_size_of(n);
  const std::int64_t batch = x.shape(0);
  const std::int64_t channels = x.shape(1) / (size * size);
  const std::int64_t height = x.shape(2);
  const std::int64_t width = x.shape(3);
  const Tensor spread =
      is_depth_first(n)
          ? x.reshape({batch, size, size, channels, height, width}).permute({0, 3, 4, 1, 5, 2})
          : x.reshape({batch, channels, size, size, height, width}).permute({0, 1, 4, 2, 5, 3});
  return reshape(spread, {batch, channels, height * size, width * size});
}

Tensor space_to_depth(const Node& n) {
  const Tensor x = at_least(4, n.input(0));
  const std::int64_t size = block_size_of(n);
  const Tensor blocks =
      reshape(x, {x.shape(0), x.shape(1), x.shape(2) / size, size, x.shape(3) / size, size});
  return flatten(
      is_depth_first(n) ? blocks.permute({0, 3, 5, 1, 2, 4}) : blocks.permute({0, 1, 3, 5, 2, 4}),
      1, 3);
}

}  // namespace

Tensor pad_axes(const Tensor& x, const Integers& axes, const Integers& amounts,
                const PadOptions& options) {
  if (amounts.size() != 2 * axes.size()) {
    fail("{} axes take {} pads, not {}", axes.size(), 2 * axes.size(), amounts.size());
  }
  Integers pairs(2 * x.shape().size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t from_last = x.ndim() - 1 - normalize_axis(axes[i], x.ndim());
    pairs[2 * from_last] = amounts[i];
    pairs[(2 * from_last) + 1] = amounts[axes.size() + i];
  }
  return pad(x, pairs, options);
}

Rules manipulation_rules() {
  return {
      {"Reshape", {"shape allowzero", Needs::values}, reshaped},
      {"Flatten", {"axis", Needs::ranks}, as_matrix},
      {"Squeeze", "axes", [](const Node& n) { return squeeze(n.input(0), n.ints("axes", 1)); }},
      {"Unsqueeze", "axes",
       [](const Node& n) { return expand_dims(n.input(0), n.ints("axes", 1)); }},
      {"Transpose", "perm",
       [](const Node& n) { return permute_dims(n.input(0), n.attr("perm", Integers{})); }},
      {"Expand", {"", Needs::values}, expanded},
      {"Tile", with_settings(), [](const Node& n) { return tile(n.input(0), n.input(1)); }},
      {"Concat", "axis",
       [](const Node& n) { return concat(inputs_from(n, 0), n.attr("axis", 1)); }},
      {"Split", {"axis split num_outputs", Needs::values, any_number}, pieces},
      {"Slice", with_settings("starts ends axes"), sliced},
      {"Pad", {"pads value mode=constant|reflect|edge|wrap", Needs::values}, padded},
      {"CenterCropPad", {"axes", Needs::values}, center_crop_pad},
      {"Trilu", "upper", triangle},
      {"DepthToSpace", {"blocksize mode=DCR|CRD", Needs::shapes}, depth_to_space},
      {"SpaceToDepth", {"blocksize mode=DCR|CRD", Needs::shapes}, space_to_depth},
  };
}

}  // namespace plait::onnx
