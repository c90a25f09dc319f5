// Ops that make, reshape, join, cut and pad tensors.
#include <algorithm>

#include "core/tensor/layout.hpp"
#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/rule.hpp"
#include "ops/network/layers.hpp"
#include "plait/graph.hpp"

namespace plait::tensorflow {
namespace {

Tensor sizes_of(N n, const Tensor& x) {
  return astype(shape_of(x), n.dtype("out_type", DType::int32));
}

Outputs all_shapes(N n) {
  Tensors shapes;
  for (const Tensor& x : n.inputs) shapes.push_back(sizes_of(n, x));
  return shapes;
}

/// For each of two shapes, the axes of their broadcast on which it has size 1 or is missing.
Outputs broadcast_axes(N n) {
  const std::array shapes{n.integers(0), n.integers(1)};
  if (shapes[0] == shapes[1]) return {host_vector({}, n[0].dtype()), host_vector({}, n[0].dtype())};
  const std::int64_t rank = std::ssize(broadcast_shapes(shapes[0], shapes[1]));
  Tensors results;
  for (const Shape& shape : shapes) {
    Shape axes = axes_between(0, rank);
    const std::int64_t added = rank - std::ssize(shape);
    std::erase_if(axes,
                  [&](std::int64_t axis) { return axis >= added && shape[axis - added] != 1; });
    results.push_back(host_vector(axes, n[0].dtype()));
  }
  return results;
}

Outputs unpacked(N n) {
  const int axis = n.number("axis");
  const std::int64_t count = checked_count("num", n.number("num"));
  Tensors items;
  for (std::int64_t i = 0; i < count; ++i)
    items.push_back(squeeze(slice(n[0], i, i + 1, {.axes = axis}), axis));
  return items;
}

template <int value, int axis>
bool has_length(N n) {
  return is_ranked(n[value]) && n[value].shape(n.axis(axis)) != unknown_dim;
}

Outputs split_evenly(N n) {
  const std::int64_t count = checked_count("num_split", n.number("num_split"));
  const std::int64_t length = n[1].shape(n.axis(0));
  if (count < 1 || length % count != 0) fail("{} does not split into {} parts", length, count);
  return split(n[1], Shape(count, length / count), n.axis(0));
}

Outputs split_by_sizes(N n) {
  Shape lengths = n.integers(1);
  std::int64_t rest = n[0].shape(n.axis(2));
  for (const std::int64_t length : lengths) rest -= std::clamp<std::int64_t>(length, 0, rest);
  std::ranges::replace(lengths, -1, rest);
  return split(n[0], lengths, n.axis(2));
}

Outputs concat_offsets(N n) {
  const Tensor is_axis = arange(n[1].size()) == normalize_axis(n.integer(0), n[1].size());
  Tensors offsets{zeros_like(n[1])};
  for (const Tensor& shape : n.between(1, -1))
    offsets.push_back(offsets.back() + where(is_axis, shape, 0));
  return offsets;
}

/// From [axes, 2], first axis first, to PyTorch's order.
Tensor pairs_of(const Tensor& paddings) { return flatten(flip(paddings, 0)); }

Outputs padded(N n) {
  const Tensor pads = pairs_of(n[1]);
  if (n.inputs.size() < 3) return pad(n[0], pads);
  return pad(n[0], pads, {.value = uniform_value(n[2].to(Device())).value_or(0)});
}

Shape mirror_pads(N n) {
  Shape pads = n.integers(1);
  for (const std::int64_t amount : pads) checked_count("a padding", amount);
  return pads;
}

Tensor mirrored(N n, Tensor x) {
  const Shape pads = mirror_pads(n);
  // SYMMETRIC repeats the edge, and REFLECT does not.
  const int skip = n.attr("mode").s() == "SYMMETRIC" ? 0 : 1;
  for (int axis = 0; axis < std::ssize(pads) / 2; ++axis) {
    const auto [before, after] = std::pair(pads[2 * axis], pads[(2 * axis) + 1]);
    if (before == 0 && after == 0) continue;
    x = concat({flip(slice(x, skip, skip + before, {.axes = axis}), axis), x,
                slice(flip(x, axis), skip, skip + after, {.axes = axis})},
               axis);
  }
  return x;
}

Outputs mirror_gradient(N n) {
  const Shape pads = mirror_pads(n);
  Shape shape = n[0].shape();
  for (int i = 0; i < std::ssize(pads); ++i) shape[normalize_axis(i / 2, shape.size())] -= pads[i];
  return adjoint([&](const Tensors& x) { return mirrored(n, x[0]); },
                 {zeros(shape, {n[0].dtype(), n[0].device()})}, n[0]);
}

Outputs rolled(N n) {
  Tensor x = n[0];
  const Shape shifts = n.integers(1);
  const Shape axes = n.integers(2);
  if (shifts.size() != axes.size())
    fail("it has {} shifts for {} axes", shifts.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.ndim());
    x = take(x, remainder(arange(x.shape(axis)) - shifts[i], x.shape(axis)), axis);
  }
  return x;
}

/// The permutation from [batch, size, block, size, block, ..., rest] to [blocks, batch, sizes,
/// rest].
Shape blocks_first(int blocked, int rank) {
  Shape order;
  for (int i = 0; i < blocked; ++i) order.push_back((2 * i) + 2);
  order.push_back(0);
  for (int i = 0; i < blocked; ++i) order.push_back((2 * i) + 1);
  std::ranges::copy(axes_between((2 * blocked) + 1, rank), std::back_inserter(order));
  return order;
}

Outputs space_to_batch(N n) {
  const Shape blocks = n.integers(1);
  const int count = static_cast<int>(blocks.size());
  Tensor x = pad(n[0], pairs_of(pad(n[2], {0, 0, 1, n[0].ndim() - 1 - count})));
  for (int i = count; i > 0; --i) x = unflatten(x, i, {-1, blocks[i - 1]});
  return flatten(permute_dims(x, blocks_first(count, x.ndim())), 0, count);
}

Outputs batch_to_space(N n) {
  Shape blocks = n.integers(1);
  const int count = static_cast<int>(blocks.size());
  blocks.push_back(-1);
  Tensor x = unflatten(n[0], 0, blocks);
  x = permute_dims(x, argsort(tensor(blocks_first(count, x.ndim()))));
  for (int i = 1; i <= count; ++i) x = flatten(x, i, i + 1);
  return pad(x, -pairs_of(pad(n[2], {0, 0, 1, x.ndim() - 1 - count})));
}

/// Applies `move`, which takes channels-last images, in the node's data format.
template <Tensor (*move)(const Tensor&, int block)>
Outputs by_blocks(N n) {
  const int block = n.number("block_size");
  if (n.attr("data_format").s() != "NCHW") return move(n[0], block);
  return permute_dims(move(permute_dims(n[0], {0, 2, 3, 1}), block), {0, 3, 1, 2});
}

Tensor space_to_depth(const Tensor& x, int block) {
  const Tensor blocked = unflatten(unflatten(x, 2, {-1, block}), 1, {-1, block});
  return flatten(transpose(blocked, 2, 3), 3);
}

Tensor depth_to_space(const Tensor& x, int block) {
  return flatten(flatten(transpose(unflatten(x, 3, {block, block, -1}), 2, 3), 3, 4), 1, 2);
}

Outputs band(N n) {
  const Tensor upper = n.integer(1) < 0 ? n[0] : triu(n[0], -n.integer(1));
  return n.integer(2) < 0 ? upper : tril(upper, n.integer(2));
}

Outputs diagonal_matrix(N n) {
  if (n.inputs.size() > 1 && (n.integers(1) != Shape{0} || n.integer(2) >= 0 || n.integer(3) >= 0))
    fail("only a square matrix of the main diagonal is supported");
  const Tensor mask = eye(n[0].shape(-1), {}, 0, {DType::bool_, Device()});
  return where(mask, expand_dims(n[0], -1), n.inputs.size() > 4 ? TensorLike(n[4]) : 0);
}

Outputs diagonal_part(N n) {
  if (n.inputs.size() > 1 && n.integers(1) != Shape{0}) fail("only the main diagonal is supported");
  const std::int64_t step = n[0].shape(-1) + 1;
  const std::int64_t count = std::min(n[0].shape(-2), n[0].shape(-1));
  return slice(flatten(n[0], -2), 0, count * step, {.axes = -1, .steps = step});
}

}  // namespace

Rules array_rules() {
  return {
      {"Shape VariableShape", [](N n) -> Outputs { return sizes_of(n, n[0]); }},
      {"ShapeN", all_shapes},
      {"Size",
       [](N n) -> Outputs {
         return astype(prod(shape_of(n[0])), n.dtype("out_type", DType::int32));
       }},
      {"Rank",
       [](N n) -> Outputs { return astype(squeeze(shape_of(shape_of(n[0])), 0), DType::int32); }},
      {"EnsureShape",
       [](N n) -> Outputs {
         const std::optional<Shape> shape = shape_from(n.attr("shape").shape());
         return shape ? with_shape(n[0], *shape) : n[0];
       }},
      {"BroadcastArgs",
       [](N n) -> Outputs {
         return host_vector(broadcast_shapes(n.integers(0), n.integers(1)), n[0].dtype());
       },
       Needs::nothing, reads(0, 1)},
      {"BroadcastGradientArgs", broadcast_axes, Needs::nothing, reads(0, 1), "r0 r1"},

      {"Fill", [](N n) -> Outputs { return broadcast_to(n[1], n[0]); }},
      {"ZerosLike", [](N n) -> Outputs { return zeroed(n[0]); }, has_no_lists},
      {"OnesLike", [](N n) -> Outputs { return ones_like(n[0]); }},
      {"Range", [](N n) -> Outputs { return arange(n[0], n[1], n[2]); }},
      {"LinSpace",
       [](N n) -> Outputs {
         const Tensor steps = astype(arange(n[2]), n[0].dtype());
         return n[0] + (steps * (n[1] - n[0]) / maximum(n[2] - 1, 1));
       }},

      {"Reshape", [](N n) -> Outputs { return reshape(n[0], n[1]); }},
      {"Squeeze", [](N n) -> Outputs { return squeeze(n[0], n.list("squeeze_dims")); }},
      {"ExpandDims", [](N n) -> Outputs { return expand_dims(n[0], n[1]); }, Needs::nothing,
       reads(1)},
      {"Transpose ConjugateTranspose", [](N n) -> Outputs { return permute_dims(n[0], n[1]); },
       Needs::nothing, reads(1)},
      {"BroadcastTo", [](N n) -> Outputs { return broadcast_to(n[0], n[1]); }},
      {"Tile", [](N n) -> Outputs { return tile(n[0], n[1]); }},
      {"ReverseV2", [](N n) -> Outputs { return n[1].size() == 0 ? n[0] : flip(n[0], n[1]); },
       Needs::nothing, reads(1)},
      {"Roll", rolled, Needs::shapes, reads(1, 2)},

      {"Pack", [](N n) -> Outputs { return stack(n.inputs, n.number("axis")); }},
      {"Unpack", unpacked},
      {"ConcatV2", [](N n) -> Outputs { return concat(n.between(0, -1), n.axis(-1)); },
       Needs::nothing, reads(-1)},
      {"Concat", [](N n) -> Outputs { return concat(n.between(1, 0), n.axis(0)); }, Needs::nothing,
       reads(0)},
      {"ConcatOffset", concat_offsets, Needs::shapes, reads(0), "offset:shape_type=int32*N"},
      {"Split", split_evenly, has_length<1, 0>, reads(0), "output:T*num_split"},
      {"SplitV", split_by_sizes, has_length<0, 2>, reads(1, 2), "output:T*num_split"},

      {"Pad PadV2", padded, Needs::nothing, reads(1, 2)},
      {"MirrorPad", [](N n) -> Outputs { return mirrored(n, n[0]); }, Needs::nothing, reads(1)},
      {"MirrorPadGrad", mirror_gradient, Needs::no_symbols, reads(1)},
      {"SpaceToBatchND", space_to_batch, Needs::ranks, reads(1, 2)},
      {"BatchToSpaceND", batch_to_space, Needs::ranks, reads(1, 2)},
      {"SpaceToDepth", by_blocks<space_to_depth>},
      {"DepthToSpace", by_blocks<depth_to_space>},
      {"MatrixBandPart", band, Needs::nothing, reads(1, 2)},
      {"MatrixDiag MatrixDiagV2 MatrixDiagV3", diagonal_matrix, Needs::shapes, reads(1, 2, 3)},
      {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", diagonal_part, Needs::shapes, reads(1)},
  };
}

}  // namespace plait::tensorflow
