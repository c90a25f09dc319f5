// Ops that gather or scatter by indices.
#include "formats/onnx/export/rules.hpp"

namespace plait::onnx {
namespace {

OnnxValue indices_of(const Site& n, const Tensor& indices) {
  return n.write(indices.dtype() == DType::int32 ? indices : astype(indices, DType::int64));
}

/// Broadcasts `value`, the ONNX value of `x`, against `other` on all axes but the node's own.
OnnxValue spread(const Site& n, OnnxValue value, const Tensor& x, const Tensor& other) {
  const auto axis = n.attr<int>("axis");
  if (is_ranked(x) && has_static_shape(other)) {
    Shape sizes = other.shape();
    sizes[n.axis()] = 1;
    const auto covers = [](std::int64_t own, std::int64_t size) {
      return size == 1 || own == size;
    };
    if (std::ranges::equal(x.shape(), sizes, covers)) return value;
    return n.add("Expand", {value, n.builder.list(sizes)});
  }
  const OnnxValue sizes = n.add(
      "ScatterElements", {n.write(shape_of(other)), n.builder.list({axis}), n.builder.list({1})});
  return n.add("Expand", {value, sizes});
}

/// take() expands to take_along_axis(). Writing it as a Gather avoids a copy of the table for each
/// row.
OnnxValue as_take(const Site& n) {
  const Shape& table = n.shape(0);
  const Shape& picks = n.shape(1);
  const int axis = n.axis();
  int first = axis;
  while (first > 0 && table[first - 1] == 1) --first;
  const Shape wanted(picks.begin() + first, picks.begin() + axis + 1);
  if (element_count(wanted) != element_count(picks)) return {};
  Shape source = table;
  source.erase(source.begin() + first, source.begin() + axis);
  return n.add("Gather",
               {n.write(reshape(n.input(0), source)), indices_of(n, reshape(n.input(1), wanted))},
               {{"axis", first}});
}

OnnxValue gathered(const Site& n) {
  const Tensor& x = n.input(0);
  const Tensor& indices = n.input(1);
  if (has_static_shape(x) && has_static_shape(indices)) {
    if (const OnnxValue taken = as_take(n)) return taken;
  }
  return n.add_on_axis("GatherElements", {spread(n, n[0], x, indices),
                                          spread(n, indices_of(n, indices), indices, x)});
}

OnnxValue scattered(const Site& n, OnnxValue indices, OnnxValue updates, const char* reduction) {
  return n.add_on_axis("ScatterElements",
                       {n[0], indices, n.add("Expand", {updates, n.add("Shape", {indices})})},
                       {{"reduction", reduction}});
}

/// The indices of a scatter in which all operands broadcast.
OnnxValue spread_indices(const Site& n) {
  return n.add("Expand", {spread(n, indices_of(n, n.input(1)), n.input(1), n.input(0)),
                          n.write(shape_of(n.input(2)))});
}

/// PyTorch's scatter(), whose updates may be larger than its indices.
OnnxValue scattered_in_corner(const Site& n) {
  if (!n.is_ranked(2)) return {};
  const Tensor sizes = shape_of(n.input(1));
  const Tensor& updates = n.input(2);
  return scattered(n, indices_of(n, n.input(1)),
                   n.write(updates.ndim() == 0 ? updates : slice(updates, sizes * 0, sizes)),
                   "none");
}

/// Slicing a tensor of flat positions gives the destination of each element of the update.
OnnxValue slice_replaced(const Site& n) {
  const Tensor shape = shape_of(n.input(0));
  const Tensor places = slice(reshape(arange(prod(shape)), shape), n.vector("starts"),
                              n.vector("stops"), {n.vector("axes"), n.vector("steps")});
  const auto flat = [&](const Tensor& x) { return n.write(flatten(x)); };
  const OnnxValue whole =
      n.add("ScatterElements", {flat(n.input(0)), flat(places), flat(n.input(1))});
  return n.add("Reshape", {whole, n.write(shape)}, {{"allowzero", true}});
}

}  // namespace

ExportRules indexing_export_rules() {
  return {
      {"nonzero", [](const Site& n) { return n.add("NonZero", {n[0]}); }},
      {"take",
       [](const Site& n) { return n.add_on_axis("Gather", {n[0], indices_of(n, n.input(1))}); }},
      {"checked_indices", [](const Site& n) { return n.builder.cast(n[0], DType::int64); }},
      {"take_along_axis", gathered},
      {"gather",
       [](const Site& n) {
         return n.add_on_axis("GatherElements", {n[0], indices_of(n, n.input(1))});
       }},
      {"scatter_add", [](const Site& n) { return scattered(n, spread_indices(n), n[2], "add"); }},
      {"put_along_axis",
       [](const Site& n) { return scattered(n, spread_indices(n), n[2], "none"); }},
      {"scatter", scattered_in_corner},
      {"slice_scatter", slice_replaced},
  };
}

}  // namespace plait::onnx
