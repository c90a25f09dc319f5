// The ops whose results share the memory of their first argument, each with a rule that writes a
// modified result back.

#include "formats/torch/memory.hpp"
#include "formats/torch/rules/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::torch {
namespace {

const std::optional<Declaration::Example>& example_of(const Argument& argument) {
  if (!argument.declared) fail("it takes and gives tensors");
  return argument.declared->example;
}

const std::optional<Declaration::Example>& example_of_result(const Node& n) {
  if (n.results.empty()) fail("it has no result");
  return example_of(n.results.front());
}

// The same elements.

Tensor itself(const Node& n) { return n[0]; }

/// to() and contiguous() return their argument itself if it already has the requested dtype and
/// layout.
bool is_unchanged(const Node& n) {
  const auto& from = example_of(n.argument(0));
  const auto& to = example_of_result(n);
  if (n[0].dtype() != n.dtype() || n.flag("copy")) return false;
  return !from || !to ||
         (from->shape == to->shape &&
          same_strides(from->shape, from->layout.strides, to->layout.strides));
}

Tensor write_all(const Node& /*n*/, const Tensors& results) { return results.front(); }

// The same elements in another shape.

/// If the file gives all sizes but one, `sizes` need not be computed.
Tensor reshaped(const Tensor& x, const Node& n, const Ints& sizes) {
  const Shape& known = n.type().shape;
  const bool is_enough =
      std::ranges::count(known, unknown_dim) <= 1 && std::ranges::count(known, 0) == 0;
  return reshape(x, sizes.pending().defined() && is_enough ? Ints(known) : sizes);
}

Tensor viewed(const Node& n) {
  return n.overload == "dtype" ? bitcast(n[0], n.dtype()) : reshaped(n[0], n, n.ints(1));
}

Tensor write_reshaped(const Node& n, const Tensors& results) {
  return reshaped_like(bitcast(results.front(), n[0].dtype()), n[0]);
}

bool needs_no_copy(const Node& n) {
  const auto& from = example_of(n.argument(0));
  const auto& to = example_of_result(n);
  return !from || !to || element_count(from->shape) != element_count(to->shape) ||
         reshape_strides(from->shape, from->layout.strides, to->shape);
}

/// ravel() copies whatever is not contiguous.
bool is_contiguous(const Node& n) {
  const auto& from = example_of(n.argument(0));
  return !from || same_strides(from->shape, from->layout.strides, dense_strides(from->shape));
}

Tensor with_rank_of_result(const Node& n) {
  const std::int64_t missing = std::ssize(n.type().shape) - n[0].ndim();
  return missing > 0 ? expand_dims(n[0], axes_between(0, missing)) : n[0];
}

/// The export assumed that a dynamic size is greater than 1, and the rest of the graph relies on
/// that axis staying.
Tensor squeezed(const Node& n) {
  Tensor x = n[0];
  if (x.ndim() == 0) return x;
  Integers axes = n.integers("dim", axes_between(0, x.ndim()));
  const Shape& declared = n.argument(0).declared ? n.argument(0).declared->type.shape : x.shape();
  for (const std::int64_t each : axes) {
    const int axis = normalize_axis(each, x.ndim());
    if (declared[axis] != unknown_dim) continue;
    x = provided_that(x, extent(x, axis) != 1, 1, 1,
                      fmt::format("it was exported only for sizes other than 1 on axis {}", axis));
  }
  std::erase_if(axes, [&](auto axis) { return declared[normalize_axis(axis, x.ndim())] != 1; });
  return axes.empty() ? x : squeeze(x, axes);
}

Tensor unflattened(const Node& n) {
  const int axis = n.axis("dim");
  const Ints sizes = n.ints("sizes");
  if (!sizes.pending().defined()) return unflatten(n[0], axis, sizes.values());
  const Tensor all = shape_of(n[0]);
  return reshaped(n[0], n,
                  concat({slice(all, 0, axis), sizes.pending(), slice(all, axis + 1, open_end)}));
}

// The same axes in another order.

Integers moved_axes(const Node& n, int rank) {
  const Integers sources = n.integers("source");
  const Integers destinations = n.integers("destination");
  if (sources.size() != destinations.size()) fail("it needs a destination for each source");
  Integers order(rank, -1);
  Integers rest = axes_between(0, rank);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const int source = normalize_axis(sources[i], rank);
    order[normalize_axis(destinations[i], rank)] = source;
    std::erase(rest, source);
  }
  if (std::ranges::count(order, -1) != std::ssize(rest)) fail("an axis is given twice");
  auto next = rest.begin();
  for (std::int64_t& axis : order) axis = axis < 0 ? *next++ : axis;
  return order;
}

/// For each axis of the result, that of the argument.
Integers order_of_axes(const Node& n) {
  const int rank = n[0].ndim();
  Integers order = axes_between(0, rank);
  if (rank < 2) return order;
  if (n.op == "aten.permute") {
    order = n.integers(1);
    for (std::int64_t& axis : order) axis = normalize_axis(axis, rank);
  } else if (n.has("source")) {
    order = moved_axes(n, rank);
  } else if (n.op == "aten.numpy_T") {
    std::ranges::reverse(order);
  } else {
    std::swap(order[n.axis(1, -2)], order[n.axis(2, -1)]);
  }
  return order;
}

Tensor write_permuted(const Node& n, const Tensors& results) {
  const Integers order = order_of_axes(n);
  Integers inverse = axes_between(0, std::ssize(order));
  std::ranges::sort(inverse, {}, [&](std::int64_t axis) { return order[axis]; });
  return permute_dims(results.front(), inverse);
}

// A part of one axis.

struct Part {
  /// Reads the arguments of slice(), narrow(), select(), or their forms that end in "_scatter".
  explicit Part(const Node& n)
      : axis(n.axis("dim")),
        start(n.has("index") ? n["index"] : n.tensor_or("start", 0)),
        stop(n.tensor_or("end", open_end)),
        step(n.tensor_or("step", 1)) {
    if (!n.has("index") && !n.has("length")) return;
    const Tensor end = start + n.tensor_or("length", 1);
    stop = where(logical_and(start < 0, end == 0), open_end, end);
  }

  [[nodiscard]] bool is_whole() const {
    const auto is = [](const Tensor& x, std::int64_t value) {
      return x.node().has_data() && x.item<std::int64_t>() == value;
    };
    return is(start, 0) && is(stop, open_end) && is(step, 1);
  }
  [[nodiscard]] Tensor of(const Tensor& x) const {
    return is_whole() ? x : slice(x, start, stop, {axis, step});
  }
  [[nodiscard]] Tensor replaced(const Tensor& x, const Tensor& part) const {
    return is_whole() ? part : slice_scatter(x, part, start, stop, {axis, step});
  }

  int axis;
  Tensor start;
  Tensor stop;
  Tensor step;
};

Tensor write_part(const Node& n, const Tensors& results) {
  const Part part(n);
  return part.replaced(n[0],
                       n.has("index") ? expand_dims(results.front(), part.axis) : results.front());
}

// All parts of one axis.

/// Piece `i` ends at end_of(i), and the last takes what is left.
Tensors pieces(const Node& n, const std::function<Tensor(std::int64_t)>& end_of) {
  const auto count = std::ssize(n.results);
  Tensors all;
  Tensor start = int64_tensor(0);
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor stop = i + 1 < count ? end_of(i) : int64_tensor(open_end);
    all.push_back(slice(n[0], start, stop, {.axes = n.axis("dim")}));
    start = stop;
  }
  return all;
}

Tensors items_for_pieces(const Node& n, std::size_t extra) {
  Tensors items = n.tensors(1);
  if (items.size() + extra != n.results.size()) fail("its sizes do not fit its results");
  return items;
}

Tensors split_by_sizes(const Node& n) {
  if (n.argument(1).kind != Argument::Kind::list)
    return pieces(n, [&](std::int64_t i) { return n[1] * (i + 1); });
  const Tensors sizes = items_for_pieces(n, 0);
  Tensor end = int64_tensor(0);
  return pieces(n, [&](std::int64_t i) { return end = end + sizes[i]; });
}

Tensors chunks(const Node& n) {
  const Tensor size = floor_divide(extent(n[0], n.axis("dim")) + n[1] - 1, n[1]);
  return pieces(n, [&](std::int64_t i) { return size * (i + 1); });
}

Tensors split_evenly_or_at(const Node& n) {
  if (n.argument(1).kind == Argument::Kind::list) {
    const Tensors ends = items_for_pieces(n, 1);
    return pieces(n, [&](std::int64_t i) { return ends[i]; });
  }
  if (n[1].ndim() > 0)
    return pieces(n, [&](std::int64_t i) { return take(n[1], int64_tensor(i)); });
  const Tensor size = extent(n[0], n.axis("dim"));
  return pieces(n, [&](std::int64_t i) {
    return floor_divide(size, n[1]) * (i + 1) + minimum(remainder(size, n[1]), i + 1);
  });
}

Tensor write_pieces(const Node& n, const Tensors& results) {
  return concat(results, n.axis("dim"));
}

Tensors unbound(const Node& n) {
  Tensors all;
  while (all.size() < n.results.size())
    all.push_back(take(n[0], int64_tensor(std::ssize(all)), n.axis("dim")));
  return all;
}

Tensor write_unbound(const Node& n, const Tensors& results) {
  return stack(results, n.axis("dim"));
}

// Other patterns.

Tensor diagonal(const Node& n, const Tensor& x) {
  return diagonal_of(x, n.integer("offset", 0), n.axis("dim1", 0), n.axis("dim2", 1));
}

Tensor replaced_at(const Tensor& x, const Tensor& positions, const Tensor& values) {
  return reshaped_like(put_along_axis(flatten(x), flatten(positions), flatten(values), 0), x);
}

/// as_strided(). Its strides address the argument's memory, so the argument must be dense.
Tensor strided(const Node& n) {
  const auto& example = example_of(n.argument(0));
  if (!example || std::ssize(example->shape) != n[0].ndim()) throw StillOpen();
  const auto& [shape, layout] = *example;
  const Order order = order_of(shape, layout.strides);
  if (!same_strides(shape, layout.strides, dense_strides(shape, order)))
    fail("it is supported only for a tensor whose elements lie without gaps");
  const Tensor memory = flatten(permute_dims(n[0], Integers(order.begin(), order.end())));

  const Tensors sizes = n.tensors("size");
  const Tensors strides = n.tensors("stride");
  if (sizes.size() != strides.size()) fail("it needs a stride for each size");
  Tensor positions = n.tensor_or("storage_offset", layout.offset) - layout.offset;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    positions = expand_dims(positions, -1) + arange(sizes[axis]) * strides[axis];
  return take(memory, positions);
}

}  // namespace

Tensor diagonal_of(const Tensor& x, std::int64_t offset, int first_axis, int second_axis) {
  Integers order = axes_between(0, x.ndim());
  std::erase_if(order, [&](auto axis) { return axis == first_axis || axis == second_axis; });
  order.insert(order.end(), {first_axis, second_axis});
  const Tensor matrices = permute_dims(x, order);
  const Tensor row = maximum(-int64_tensor(offset), 0);
  const Tensor column = maximum(int64_tensor(offset), 0);
  const Tensor width = extent(matrices, -1);
  const Tensor steps = arange(minimum(extent(matrices, -2) - row, width - column));
  return take(flatten(matrices, -2), (row + steps) * width + column + steps, -1);
}

Tensor write_by_positions(const Node& n, const Tensors& results) {
  Node on_positions = n;
  on_positions.arguments.front().value = positions_in(n[0]);
  const Rule* rule =
      find_rule(n.op, n.argument(0).declared->is_complex || n.results.front().declared->is_complex);
  if (rule == nullptr) fail("{} takes a complex tensor", n.op);
  const Tensors positions = rule->meaning(on_positions);
  Tensor x = n[0];
  for (std::size_t i = 0; i < results.size(); ++i) x = replaced_at(x, positions.at(i), results[i]);
  return x;
}

Rules view_rules() {
  return {
      {"alias positive lift_fresh resolve_conj resolve_neg conj _conj real", itself, {write_all}},
      {"detach", [](N n) { return n[0].detach(); }, {[](N n, const Tensors& results) {
         return overwritten(n[0], results.front());
       }}},
      {"to type_as contiguous", itself, {write_all, is_unchanged}},
      {"clone _to_copy", itself},

      {"view _unsafe_view", viewed, {write_reshaped}},
      {"reshape _reshape_alias", viewed, {write_reshaped, needs_no_copy}},
      {"view_as reshape_as",
       [](N n) { return reshaped(n[0], n, shape_of(n[1])); },
       {write_reshaped, needs_no_copy}},
      {"ravel", [](N n) { return flatten(n[0]); }, {write_reshaped, is_contiguous}},
      {"atleast_1d atleast_2d", with_rank_of_result, {write_reshaped}},
      {"flatten",
       [](N n) { return flatten(n[0], n.axis("start_dim"), n.axis("end_dim", -1)); },
       {write_reshaped, needs_no_copy}},
      {"unflatten", unflattened, {write_reshaped}},
      {"squeeze", squeezed, {write_reshaped}},
      {"unsqueeze", [](N n) { return expand_dims(n[0], n.integer("dim")); }, {write_reshaped}},

      {"permute transpose swapaxes swapdims t mT mH matrix_H adjoint numpy_T movedim moveaxis",
       [](N n) { return permute_dims(n[0], order_of_axes(n)); },
       {write_permuted}},

      {"slice narrow", [](N n) { return Part(n).of(n[0]); }, {write_part}},
      {"select", [](N n) { return take(n[0], n["index"], n.axis("dim")); }, {write_part}},
      {"slice_scatter select_scatter", [](N n) { return write_part(n, {n.cast("src")}); }},

      {"split split_with_sizes unsafe_split unsafe_split_with_sizes",
       split_by_sizes,
       {write_pieces}},
      {"chunk unsafe_chunk", chunks, {write_pieces}},
      {"tensor_split", split_evenly_or_at, {write_pieces}},
      {"unbind", unbound, {write_unbound}},

      {"expand broadcast_to", [](N n) { return expand(n[0], n.ints(1)); }, {write_by_positions}},
      {"expand_as", [](N n) { return broadcast_like(n[0], n[1]); }, {write_by_positions}},
      {"unfold",
       [](N n) { return unfold(n[0], n.axis("dimension"), n.integer("size"), n.integer("step")); },
       {write_by_positions}},
      {"as_strided", strided, {write_by_positions}},
      {"diagonal", [](N n) { return diagonal(n, n[0]); }, {write_by_positions}},
      {"diagonal_scatter",
       [](N n) { return replaced_at(n[0], diagonal(n, positions_in(n[0])), n["src"]); }},
  };
}

}  // namespace plait::torch
