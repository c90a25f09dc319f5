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

Tensor gather_elements(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  const Shape part = covered_part(x, n.input(1), axis);
  return take_along_axis(slice(x, Shape(part.size(), 0), part), n.input(1), axis);
}

/// Writes or adds `updates` into x. `spread` adds a tensor shaped like them into zeros.
Tensor scatter(const Node& n, const Tensor& x, const Tensor& updates, const auto& spread) {
  if (n.attr("reduction", "none") == "add") return x + spread(updates);
  // ONNX forbids writing one place twice, so there a sum has one term.
  const Tensor written = spread(ones(updates.shape(), {.dtype = DType::int32})) > 0;
  return where(written, spread(updates), x);
}

Tensor scatter_elements(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  const Shape part = covered_part(x, n.input(1), axis);
  Integers rest(part.size(), 0);
  for (int i = 0; i < x.ndim(); ++i) rest.push_back(x.shape(i) - part[i]);
  return scatter(n, x, n.input(2), [&](const Tensor& values) {
    const Tensor sums =
        scatter_add(zeros(part, {.dtype = values.dtype()}), n.input(1), values, axis);
    return pad_axes(sums, count_up(0, x.ndim()), rest);
  });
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
  return scatter(n, n.input(0), reshape(n.input(2), shape), [&](const Tensor& values) {
    const Tensor blank = zeros(rows.table.shape(), {.dtype = values.dtype()});
    return reshape(scatter_add(blank, places, values, 0), n.input(0).shape());
  });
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
