// Ops that join, repeat, pad and rearrange.
#include "formats/torch/rules/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::torch {
namespace {

int axis_of_result(const Node& n) {
  return normalize_axis(n.integer("dim", 0), n.type().shape.size());
}

Tensor concatenated(const Node& n) {
  Tensors parts = cast_list(n, 0);
  // PyTorch lets an empty vector be concatenated with tensors of any shape.
  if (n.type().shape.size() > 1)
    std::erase_if(parts, [](const Tensor& x) { return x.shape() == Shape{0}; });
  return concat(parts, axis_of_result(n));
}

/// vstack() and hstack() first give their parts the rank of the result.
template <int axis>
Tensor stacked_along(const Node& n) {
  const int rank = static_cast<int>(n.type().shape.size());
  Tensors parts = cast_list(n, 0);
  for (Tensor& x : parts) {
    if (x.ndim() < rank) x = expand_dims(x, axes_between(0, rank - x.ndim()));
  }
  return concat(parts, std::min(axis, rank - 1));
}

Tensors grids(const Node& n) {
  Tensors all = n.tensors(0);
  const int rank = static_cast<int>(all.size());
  const bool swaps = n.text("indexing") == "xy" && rank > 1;
  for (int i = 0; i < rank; ++i) all[i] = along(swaps && i < 2 ? 1 - i : i, rank, all[i]);
  return broadcast_together(all);
}

/// For each element of the result, the position of the one that it repeats.
Tensor sources_of_repeats(const Tensor& repeats, const Node& n) {
  const Tensor total = n.has("output_size") ? n["output_size"] : sum(repeats);
  return sum(expand_dims(arange(total), 1) >= cumulative_sum(repeats), 1);
}

Tensor repeated_in_place(const Node& n) {
  if (n.overload == "Tensor") return sources_of_repeats(n[0], n);
  const Tensor x = n.has("dim") && n[0].ndim() > 0 ? n[0] : flatten(n[0]);
  const int axis = n.axis("dim");
  if (n.argument(1).kind == Argument::Kind::tensor) {
    const Tensor repeats = with_shape(broadcast_to(n[1], extent(x, axis)), {x.shape(axis)});
    return take(x, sources_of_repeats(repeats, n), axis);
  }
  std::vector<TensorLike> sizes(x.ndim() + 1, -1);
  sizes[axis + 1] = n[1];
  return flatten(expand(expand_dims(x, axis + 1), sizes), axis, axis + 1);
}

Tensor rolled_along(const Tensor& x, int axis, const Tensor& shift) {
  const Tensor cut = remainder(-shift, extent(x, axis));
  return with_shape(concat({part_of(x, axis, cut, open_end), part_of(x, axis, 0, cut)}, axis),
                    x.shape());
}

Tensor rolled(const Node& n) {
  const Tensors shifts = n.tensors("shifts");
  const Integers axes = n.integers("dims");
  if (shifts.size() != std::max<std::size_t>(axes.size(), 1))
    fail("it needs a shift for each axis");
  if (axes.empty()) return reshaped_like(rolled_along(flatten(n[0]), 0, shifts[0]), n[0]);
  Tensor x = n[0];
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = rolled_along(x, normalize_axis(axes[i], x.ndim()), shifts[i]);
  return x;
}

Tensor rotated(const Node& n) {
  const Integers axes = n.integers("dims", {0, 1});
  if (axes.size() != 2) fail("it turns in the plane of two axes");
  Tensor x = n[0];
  for (std::int64_t turns = n.integer("k", 1) & 3; turns > 0; --turns)
    x = transpose(flip(x, axes[1]), normalize_axis(axes[0], x.ndim()),
                  normalize_axis(axes[1], x.ndim()));
  return x;
}

Tensor padded(const Node& n) {
  const Scalar fill = n.has("value") ? n.number("value") : Scalar();
  return pad(n[0], n.ints(1), {pad_mode_of(n.text("mode", "constant")), fill});
}

template <PadMode mode>
Tensor padded_by(const Node& n) {
  return pad(n[0], n.ints(1), {.mode = mode});
}

/// Puts the last axis of x on diagonal `offset` of zero matrices, which form the last two axes.
Tensor on_diagonal(const Tensor& x, std::int64_t offset) {
  const Tensor steps = arange(extent(x, -1));
  Tensor square = where(expand_dims(steps, 1) == steps, expand_dims(x, -1), false);
  if (offset == 0) return square;
  const Tensor right = maximum(int64_tensor(offset), 0);
  const Tensor down = maximum(-int64_tensor(offset), 0);
  return pad(square, {right, down, down, right});
}

Tensor embedded_in_diagonal(const Node& n) {
  const Tensor matrices = on_diagonal(n[0], n.integer("offset", 0));
  const int rank = matrices.ndim();
  const int rows = normalize_axis(n.integer("dim1", -2), rank);
  const int columns = normalize_axis(n.integer("dim2", -1), rank);
  Integers order;
  for (int axis = 0, next = 0; axis < rank; ++axis)
    order.push_back(axis == rows || axis == columns ? rank - 1 - int{axis == rows} : next++);
  return permute_dims(matrices, order);
}

Tensor to_or_from_diagonal(const Node& n) {
  const std::int64_t offset = n.integer("diagonal", 0);
  return n[0].ndim() == 1 ? on_diagonal(n[0], offset) : diagonal_of(n[0], offset, 0, 1);
}

/// Reorders the last axes of x, which `order` counts from the first of them.
Tensor permute_last(const Tensor& x, const Integers& order) {
  const std::int64_t first = x.ndim() - std::ssize(order);
  Integers axes = axes_between(0, first);
  for (const std::int64_t axis : order) axes.push_back(first + axis);
  return permute_dims(x, axes);
}

Tensor channels_to_pixels(const Node& n) {
  const std::int64_t factor = n.integer(1);
  const Tensor blocks = permute_last(unflatten(n[0], -3, {-1, factor, factor}), {0, 3, 1, 4, 2});
  return flatten(flatten(blocks, -2), -3, -2);
}

Tensor pixels_to_channels(const Node& n) {
  const std::int64_t factor = n.integer(1);
  const Tensor blocks = unflatten(unflatten(n[0], -1, {-1, factor}), -3, {-1, factor});
  return flatten(permute_last(blocks, {0, 2, 4, 1, 3}), -5, -3);
}

}  // namespace

PadMode pad_mode_of(std::string_view name) {
  static const std::map<std::string_view, PadMode> modes{{"constant", PadMode::constant},
                                                         {"reflect", PadMode::reflect},
                                                         {"replicate", PadMode::replicate},
                                                         {"circular", PadMode::circular}};
  if (!modes.contains(name)) fail("there is no mode \"{}\"", name);
  return modes.at(name);
}

Tensors broadcast_together(Tensors all) {
  Tensor model = scalar_tensor(false, DType::bool_);
  for (const Tensor& x : all) model = model | broadcast_like(scalar_tensor(false, DType::bool_), x);
  for (Tensor& x : all) x = broadcast_like(x, model);
  return all;
}

Rules joining_rules() {
  return {
      {"cat concat concatenate", concatenated},
      {"stack", [](N n) { return stack(cast_list(n, 0), axis_of_result(n)); }},
      {"vstack row_stack", stacked_along<0>},
      {"hstack", stacked_along<1>},
      {"broadcast_tensors", [](N n) { return broadcast_together(n.tensors(0)); }, untracked_view},
      {"meshgrid", grids, untracked_view},

      {"repeat tile", [](N n) { return tile(n[0], n.ints(1)); }},
      {"repeat_interleave", repeated_in_place},
      {"roll", rolled},
      {"flip",
       [](N n) {
         return n.list("dims").empty() || n[0].ndim() == 0 ? n[0] : flip(n[0], n.integers("dims"));
       }},
      {"fliplr", [](N n) { return flip(n[0], 1); }},
      {"flipud", [](N n) { return flip(n[0], 0); }},
      {"rot90", rotated},

      {"pad constant_pad_nd", padded},
      {"reflection_pad1d reflection_pad2d reflection_pad3d", padded_by<PadMode::reflect>},
      {"replication_pad1d replication_pad2d replication_pad3d", padded_by<PadMode::replicate>},
      {"_pad_circular", padded_by<PadMode::circular>},

      {"tril", [](N n) { return tril(n[0], n.ints("diagonal", 0)); }},
      {"triu", [](N n) { return triu(n[0], n.ints("diagonal", 0)); }},
      {"diag", to_or_from_diagonal},
      {"diag_embed", embedded_in_diagonal},

      {"pixel_shuffle", channels_to_pixels},
      {"pixel_unshuffle", pixels_to_channels},
      {"channel_shuffle native_channel_shuffle",
       [](N n) { return flatten(transpose(unflatten(n[0], 1, {n.integer(1), -1}), 1, 2), 1, 2); }},
  };
}

}  // namespace plait::torch
