// Ops that gather or scatter by a tensor of indices.
#include "formats/onnx/rules/families.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/network/kv_cache.hpp"

namespace plait::onnx {
namespace {

using Combine = Tensor (*)(const TensorLike&, const TensorLike&);

/// x, shifted by `distance` towards the end of an axis.
Tensor shifted(const Tensor& x, int axis, std::int64_t distance, Scalar fill) {
  return pad_axes(x, {axis}, {distance, -distance}, {.value = fill});
}

/// Updates of x, at the positions that take_along_axis() would read.
struct Scatter {
  /// x, with the last of the values for each position. ONNX forbids writing a position twice, but
  /// exports of `x[indices] = y` do so.
  [[nodiscard]] Tensor overwritten(const Tensor& positions, const Tensor& values) const {
    return put_along_axis(x, positions, values, axis);
  }

  /// A segmented scan. Once sorted, the updates of each position form a run. Each round doubles the
  /// distance over which they are combined, until the last of a run includes them all.
  [[nodiscard]] Tensor combined(Combine combine) const {
    const Tensor resolved = take(arange(x.shape(axis)), indices);
    const Tensor order = argsort(resolved, axis);
    const Tensor positions = take_along_axis(resolved, order, axis);
    Tensor values = take_along_axis(widened(updates), order, axis);
    for (std::int64_t distance = 1; distance < positions.shape(axis); distance *= 2) {
      values = where(shifted(positions, axis, distance, -1) == positions,
                     combine(shifted(values, axis, distance, 0), values), values);
    }
    return overwritten(positions,
                       astype(combine(take_along_axis(x, positions, axis), values), x.dtype()));
  }

  /// The element of x counts as one more update. The mean of integers is rounded down.
  [[nodiscard]] Tensor averaged() const {
    const Tensor old = for_summing(widened(x));
    const Tensor added = for_summing(widened(updates));
    const auto total = [&](const Tensor& own, const Tensor& others) {
      return scatter_add(own, indices, others, axis);
    };
    const Tensor count = total(ones_like(old), ones_like(added));
    if (is_floating(x.dtype())) return astype(total(old, added) / count, x.dtype());
    // Dividing first keeps the sums from overflowing.
    const Tensor shares = take_along_axis(count, indices, axis);
    const Tensor whole = total(floor_divide(old, count), floor_divide(added, shares));
    const Tensor rest = total(remainder(old, count), remainder(added, shares));
    return astype(whole + floor_divide(rest, count), x.dtype());
  }

  [[nodiscard]] Tensor by(std::string_view reduction) const {
    if (updates.size() == 0) return x;
    if (reduction == "add") return scatter_add(x, indices, updates, axis);
    if (reduction == "mul") return combined(multiply);
    if (reduction == "max") return combined(maximum);
    if (reduction == "min") return combined(minimum);
    return reduction == "mean" ? averaged() : overwritten(indices, updates);
  }

  Tensor x;
  Tensor indices;
  Tensor updates;
  int axis = 0;
};

Tensor gather_elements(const Node& n) { return gather(n.input(0), n.attr("axis", 0), n.input(1)); }

/// On the axes other than `axis`, ONNX lets the indices cover only the start of x.
Tensor scatter_elements(const Node& n) {
  const Tensor& x = n.input(0);
  const Tensor& indices = n.input(1);
  const int axis = normalize_axis(n.attr("axis", 0), x.ndim());
  require_shape("updates", n.input(2), indices.shape());
  Shape part = indices.shape();
  if (indices.ndim() == x.ndim()) part[axis] = x.shape(axis);
  if (!std::ranges::equal(part, x.shape(), std::less_equal())) {
    fail("the indices {} do not fit {}", to_string(indices.shape()), to_string(x.shape()));
  }
  const Shape origin(part.size(), 0);
  const Scatter scatter{slice(x, origin, part), indices, n.input(2), axis};
  return slice_scatter(x, scatter.by(n.attr("reduction", "none")), origin, part);
}

/// x as a table whose indexed axes are merged into one, and the row numbers that the tuples select.
struct Rows {
  Tensor table;
  Tensor numbers;
};

/// The last axis of `indices` holds the tuples. Its first `batch_axes` axes are shared with x.
Rows rows_of(const Tensor& x, const Tensor& indices, int batch_axes) {
  const std::int64_t width = at_least(1, indices).shape(-1);
  if (batch_axes < 0 || batch_axes >= indices.ndim() || batch_axes + width > x.ndim()) {
    fail("the indices {} do not fit {}", to_string(indices.shape()), to_string(x.shape()));
  }
  if (batch_axes + width == 0) {
    // An empty tuple names all of x.
    const Shape tuples(indices.shape().begin(), indices.shape().end() - 1);
    return {.table = expand_dims(x), .numbers = zeros(tuples, {.dtype = DType::int64})};
  }
  const int indexed = batch_axes + static_cast<int>(width);
  Tensor numbers;
  for (int axis = 0; axis < indexed; ++axis) {
    // Looking an index up in its axis's offsets both checks it and resolves a negative one.
    const Tensor offsets = arange(x.shape(axis)) * size_between(x, axis + 1, indexed);
    const int part = axis - batch_axes;
    const Tensor term = part < 0 ? along(axis, indices.ndim() - 1, offsets)
                                 : take(offsets, pick(indices, -1, part));
    numbers = axis == 0 ? term : numbers + term;
  }
  return {.table = flatten(x, 0, indexed - 1), .numbers = numbers};
}

Tensor gather_tuples(const Node& n) {
  const auto [table, numbers] = rows_of(n.input(0), n.input(1), n.attr("batch_dims", 0));
  return take(table, numbers);
}

Tensor scatter_tuples(const Node& n) {
  const Rows rows = rows_of(n.input(0), n.input(1), 0);
  Shape shape = rows.table.shape();
  shape.front() = rows.numbers.size();
  const Tensor positions = along(0, rows.table.ndim(), rows.numbers);
  const Scatter scatter{rows.table, positions, reshape(n.input(2), shape)};
  return reshape(scatter.by(n.attr("reduction", "none")), n.input(0).shape());
}

/// One number for each sample of x, shaped to run along its batch axis.
Tensor for_each_sample(std::string_view what, const Tensor& numbers, const Tensor& x, int axis) {
  require_shape(what, numbers, {x.shape(axis)});
  return along(axis, x.ndim(), numbers);
}

Tensor tensor_scatter(const Node& n) {
  const Tensor& cache = n.input(0);
  const Tensor& update = n.input(1);
  const int axis = normalize_axis(n.attr("axis", -2), cache.ndim());
  if (axis == 0) fail("the axis of the sequence cannot be that of the batch");
  const std::int64_t capacity = cache.shape(axis);
  Shape shape = cache.shape();
  const std::int64_t length = shape[axis] = std::min(update.shape(axis), capacity);
  require_shape("update", update, shape);
  if (length == 0) return cache;

  const bool circular = n.attr("mode", "linear") == "circular";
  Tensor start =
      n.has_input(2) ? for_each_sample("write indices", n.input(2), cache, 0) : int64_tensor(0);
  if (!circular) start = checked(start, 0, capacity - length);
  return update_cache(cache, update, start, {axis, capacity, circular});
}

Tensor reversed_sequences(const Node& n) {
  const Tensor x = at_least(2, n.input(0));
  const int time = n.attr("time_axis", 0);
  if (time == n.attr("batch_axis", 1)) fail("time_axis and batch_axis are both {}", time);
  const Tensor length =
      checked(for_each_sample("lengths", n.input(1), x, 1 - time), 0, x.shape(time));
  const Tensor step = positions_along(x, time);
  return take_along_axis(x, where(step < length, length - 1 - step, step), time);
}

}  // namespace

Tensor checked(const Tensor& numbers, std::int64_t least, std::int64_t most) {
  return checked_indices(numbers - least, most + 1 - least) + least;
}

Rules indexing_rules() {
  return {
      {"Gather", "axis",
       [](const Node& n) { return take(n.input(0), n.input(1), n.attr("axis", 0)); }},
      {"GatherElements", {"axis", Needs::shapes}, gather_elements},
      {"GatherND", {"batch_dims", Needs::shapes}, gather_tuples},
      {"Scatter", {"axis", Needs::shapes}, scatter_elements},
      {"ScatterElements",
       {"axis reduction=none|add|mul|max|min|mean", Needs::shapes},
       scatter_elements},
      {"ScatterND", {"reduction=none|add|mul|max|min|mean", Needs::shapes}, scatter_tuples},
      {"TensorScatter", {"axis mode=linear|circular", Needs::shapes}, tensor_scatter},
      {"ReverseSequence", {"batch_axis=0|1 time_axis=0|1", Needs::shapes}, reversed_sequences},
  };
}

}  // namespace plait::onnx
