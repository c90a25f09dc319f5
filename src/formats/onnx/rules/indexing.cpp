// Ops that read or write at the places that a tensor of indices names.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

/// On the axes other than `axis`, ONNX lets the indices cover only the start of x.
Shape covered_part(const Tensor& x, const Tensor& indices, int axis) {
  if (indices.ndim() != x.ndim()) {
    fail("the indices {} must have the rank of {}", to_string(indices.shape()),
         to_string(x.shape()));
  }
  Shape part = indices.shape();
  part[normalize_axis(axis, part.size())] = x.shape(axis);
  return part;
}

Tensor gather_elements(const Node& n) { return gather(n.input(0), n.attr("axis", 0), n.input(1)); }

/// x with `updates` written or added at the places that take_along_axis() would read. ONNX forbids
/// writing one place twice, but exports of `x[indices] = y` do it, and count on the last to win.
Tensor scatter(const Node& n, const Tensor& x, const Tensor& indices, const Tensor& updates,
               int axis) {
  if (updates.size() == 0) return x;
  if (n.attr("reduction", "none") == "add") return scatter_add(x, indices, updates, axis);
  return put_along_axis(x, indices, updates, axis);
}

Tensor scatter_elements(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = normalize_axis(n.attr("axis", 0), x.ndim());
  const Shape part = covered_part(x, n.input(1), axis);
  const Shape origin(part.size(), 0);
  return slice_scatter(x, scatter(n, slice(x, origin, part), n.input(1), n.input(2), axis), origin,
                       part);
}

/// The rows that index tuples pick from x, once its indexed axes are merged into one.
struct Rows {
  Tensor table;
  Tensor numbers;
};

/// The last axis of `indices` holds the tuples. Its first `batch_axes` are those of x.
Rows rows_of(const Tensor& x, const Tensor& indices, int batch_axes) {
  const std::int64_t width = at_least(1, indices).shape(-1);
  if (batch_axes < 0 || batch_axes >= indices.ndim() || width < 1 ||
      batch_axes + width > x.ndim()) {
    fail("the indices {} do not fit {}", to_string(indices.shape()), to_string(x.shape()));
  }
  const int indexed = batch_axes + static_cast<int>(width);
  Tensor numbers;
  for (int axis = 0; axis < indexed; ++axis) {
    // Looking an index up among the offsets of its axis both checks it and resolves a negative one.
    const Tensor offsets = arange(x.shape(axis)) * size_between(x, axis + 1, indexed);
    const int part = axis - batch_axes;
    const Tensor term = part < 0 ? along(axis, indices.ndim() - 1, offsets)
                                 : take(offsets, squeeze(narrow(indices, -1, part, part + 1), -1));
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
  const Tensor places = along(0, rows.table.ndim(), rows.numbers);
  const Tensor table = scatter(n, rows.table, places, reshape(n.input(2), shape), 0);
  return reshape(table, n.input(0).shape());
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Gather", "axis",
       [](const Node& n) { return take(n.input(0), n.input(1), n.attr("axis", 0)); }},
      {"GatherElements", {"axis", Needs::shapes}, gather_elements},
      {"GatherND", {"batch_dims", Needs::shapes}, gather_tuples},
      {"Scatter", {"axis", Needs::shapes}, scatter_elements},
      {"ScatterElements", {"axis reduction=none|add", Needs::shapes}, scatter_elements},
      {"ScatterND", {"reduction=none|add", Needs::shapes}, scatter_tuples},
  };
}

}  // namespace plait::onnx
