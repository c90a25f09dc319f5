// Reductions, cumulative sums and sorting.
#include "formats/onnx/export/rules.hpp"

namespace plait::onnx {
namespace {

/// Runtimes cannot compare bools, integers of fewer than 32 bits, or bfloat16.
Tensor orderable(const Tensor& x) {
  if (x.dtype() == DType::bfloat16) return widened(x);
  return is_floating(x.dtype()) || bit_width(x.dtype()) >= 32 ? x : astype(x, DType::int32);
}

OnnxValue reduction(const Site& n, std::string_view op, const Tensor& x) {
  return n.add(op, {n.write(x), n.optional_list("axes")}, {{"keepdims", n.attr<bool>("keepdims")}});
}

OnnxValue reduced(const Site& n) {
  static constexpr std::array ops{"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"};
  const auto reducer = n.attr<Reducer>("reducer");
  if (n.dtype() == DType::bool_) {
    // Counting also gives the right answer for an empty input.
    const bool any = reducer == Reducer::max;
    const Tensor counted = astype(any ? n.input(0) : logical_not(n.input(0)), DType::int64);
    const OnnxValue found = n.builder.cast(reduction(n, "ReduceSum", counted), DType::bool_);
    return any ? found : n.add("Not", {found});
  }
  const Tensor x = orderable(n.input(0));
  OnnxValue result = reduction(n, ops[static_cast<std::size_t>(reducer)], x);
  if (x.dtype() == n.dtype()) return result;
  if (is_integer(x.dtype()) && (reducer == Reducer::max || reducer == Reducer::min)) {
    // The max or min of no elements must be the limit of the original dtype, not of the widened
    // one.
    const OnnxValue end = n.write(scalar_tensor(identity_of(reducer, n.dtype()), x.dtype()));
    result = n.add(reducer == Reducer::max ? "Max" : "Min", {result, end});
  }
  return n.builder.cast(result, n.dtype());
}

/// How many elements are reduced into each result. It is concrete if the reduced axes are static.
Tensor count_of(const Site& n) {
  const Tensor axes = n.vector("axes");
  if (n.is_ranked(0) && !n.is_pending("axes")) {
    Shape sizes;
    for (const std::int64_t axis : n.axes()) sizes.push_back(n.shape(0)[axis]);
    if (element_count(sizes) != unknown_dim) return int64_tensor(element_count(sizes));
  }
  const Tensor shape = shape_of(n.input(0));
  return prod(axes.size() == 0 ? shape : take(shape, axes));
}

/// ONNX does not define the mean of no elements, and ONNX Runtime gives 0. Dividing that by 0 gives
/// NaN.
OnnxValue averaged(const Site& n) {
  // Runtimes have a kernel for this form that keeps codes, and channels last.
  const bool pools = n.is_ranked(0) && n.input(0).ndim() > 3 && !n.is_pending("axes") &&
                     n.attr<bool>("keepdims") && n.axes() == axes_between(2, n.input(0).ndim()) &&
                     n.dtype() == DType::float32 && n.input(0).size() != 0;
  const OnnxValue mean =
      pools ? n.add("GlobalAveragePool", {n[0]}) : reduction(n, "ReduceMean", n.input(0));
  const Tensor has_any = count_of(n) > 0;
  if (has_any.node().has_data() && has_any.item<bool>()) return mean;
  return n.add("Div", {mean, n.write(astype(has_any, n.dtype()))});
}

Tensor variance(const Site& n) {
  const Tensor x = widened(n.input(0));
  const Tensor axes = n.vector("axes");
  return sum(square(x - mean(x, axes, keepdims)), axes, n.attr<bool>("keepdims")) /
         maximum(astype(count_of(n), x.dtype()) - n.attr<double>("correction"), 0);
}

/// A scan's definition needs only the length of its axis.
OnnxValue scanned(const Site& n) {
  const bool has_length =
      n.is_ranked(0) && !n.is_pending("axis") && n.shape(0)[n.axis()] != unknown_dim;
  return has_length ? n.by_definition() : OnnxValue();
}

OnnxValue extreme_index(const Site& n) {
  return n.add(n.attr<Reducer>("reducer") == Reducer::max ? "ArgMax" : "ArgMin",
               {n.write(orderable(n.input(0)))},
               {{"axis", n.attr<int>("axes")}, {"keepdims", n.attr<bool>("keepdims")}});
}

/// The first `count` indices, for a call of argsort or of topk.
OnnxValue top_indices(const Site& n, const Tensor& count) {
  return n.builder.add("TopK", {n.write(orderable(n.input(0))), n.write(reshape(count, {1}))},
                       {{"axis", n.attr<int>("axis")}, {"largest", n.attr<bool>("descending")}},
                       2)[1];
}

}  // namespace

ExportRules reduction_export_rules() {
  return {
      {"reduce", reduced},
      {"mean", averaged},
      {"var", [](const Site& n) { return n.write(astype(variance(n), n.dtype())); }},
      {"std", [](const Site& n) { return n.write(astype(sqrt(variance(n)), n.dtype())); }},
      {"logsumexp", [](const Site& n) { return reduction(n, "ReduceLogSumExp", n.input(0)); }},
      {"scan", scanned},
      {"arg_reduce", extreme_index},
      {"cumulative_sum",
       [](const Site& n) {
         return n.add("CumSum", {n[0], n.write(reshape(n.vector("axis"), Shape{}))});
       }},
      {"argsort",
       [](const Site& n) { return top_indices(n, extent(n.input(0), n.attr<int>("axis"))); }},
      {"topk",
       [](const Site& n) {
         if (n.is_pending("k") || n.attr<std::int64_t>("k") > 0)
           return top_indices(n, n.vector("k"));
         const auto axis = n.attr<int>("axis");
         return n.write(slice(argsort(n.input(0), axis), 0, n.vector("k"), {.axes = axis}));
       }},
  };
}

}  // namespace plait::onnx
