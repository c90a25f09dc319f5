// Ops that combine or order the elements along axes.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

using Reduce = Tensor (*)(const Tensor& x, const Ints& axes, bool keep);

template <Reduce reduce>
Tensor reduction(const Node& n) {
  const Tensor& x = n.input(0);
  const Ints axes = n.ints("axes", 1);
  // Even over no axes, the steps around the reduction still apply: ReduceL1 gives |x|.
  const bool over_nothing = axes.values().empty() && n.attr("noop_with_empty_axes", false);
  return astype(
      over_nothing ? reduce(expand_dims(x), 0, false) : reduce(x, axes, n.attr("keepdims", true)),
      x.dtype());
}

Tensor average(const Tensor& x, const Ints& axes, bool keep) {
  return mean(is_floating(x.dtype()) ? x : astype(x, DType::float64), axes, keep);
}

Tensor l1_norm(const Tensor& x, const Ints& axes, bool keep) { return sum(abs(x), axes, keep); }

Tensor sum_of_squares(const Tensor& x, const Ints& axes, bool keep) {
  return sum(square(widened(x)), axes, keep);
}

Tensor length(const Tensor& x, const Ints& axes, bool keep) {
  return sqrt(sum_of_squares(as_wide_real(x), axes, keep));
}

Tensor log_sum(const Tensor& x, const Ints& axes, bool keep) {
  return log(sum(as_wide_real(x), axes, keep));
}

Tensor log_sum_exp(const Tensor& x, const Ints& axes, bool keep) {
  return logsumexp(as_wide_real(x), axes, keep);
}

template <Tensor (*find)(const Tensor&, std::optional<int>, bool)>
Tensor index_of_extreme(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  const bool keep = n.attr("keepdims", true);
  if (!n.attr("select_last_index", false)) return find(x, axis, keep);
  return take(shape_of(x), tensor({axis}, Shape{})) - 1 - find(flip(x, axis), axis, keep);
}

/// An exclusive scan starts with `identity`, and leaves out the last element.
template <Tensor (*scan)(const Tensor&, const Ints&), int identity>
Tensor prefix_scan(const Node& n) {
  const int axis = n.input(1).item<int>();
  const auto oriented = [&](const Tensor& x) {
    return n.attr("reverse", false) ? flip(x, axis) : x;
  };
  Tensor x = oriented(n.input(0));
  if (n.attr("exclusive", false))
    x = narrow(pad_axes(x, {axis}, {1, 0}, {.value = identity}), axis, 0, -1);
  return oriented(astype(scan(x, axis), x.dtype()));
}

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor larger = maximum(a, b);
  return larger + log1p(exp(where(isinf(larger), 0, minimum(a, b) - larger)));
}

/// No single shift keeps all prefixes in range, so pairs are combined at a distance that doubles in
/// each round.
Tensor cumulative_log_sum_exp(const Node& n) {
  const PadOptions nothing{.value = -std::numeric_limits<double>::infinity()};
  const int axis = n.attr("axis", 0);
  Tensor x = widened(n.input(0));
  for (std::int64_t distance = 1; distance < x.shape(axis); distance *= 2) {
    x = log_add_exp(pad_axes(x, {axis}, {distance, -distance}, nothing), x);
  }
  return astype(x, n.input(0).dtype());
}

/// Gaussian elimination with partial pivoting. Each step removes the first column, and the row that
/// has its largest element.
Tensor determinant(const Node& n) {
  Tensor rest = widened(at_least(2, n.input(0)));
  const std::int64_t size = checked_count("the size of a matrix", rest.shape(-1));
  if (rest.shape(-2) != size) fail("the matrices of {} are not square", to_string(rest.shape()));
  Shape shape = rest.shape();
  shape.end()[-2] = shape.back() = 1;
  Tensor product = ones(shape, {.dtype = rest.dtype()});
  const auto head = [](const Tensor& x, int axis) { return narrow(x, axis, 0, 1); };
  const auto tail = [&](const Tensor& x, int axis) { return narrow(x, axis, 1, size); };
  for (std::int64_t step = 0; step < size; ++step) {
    const Tensor chosen = argmax(abs(head(rest, -1)), -2, keepdims);
    const Tensor row = take_along_axis(rest, chosen, -2);
    const Tensor pivot = head(row, -1);
    product = product * where(chosen == 0, pivot, -pivot);
    const Tensor others =
        tail(where(positions_along(rest, -2) == chosen, head(rest, -2), rest), -2);
    rest = tail(others, -1) - (head(others, -1) / where(pivot == 0, 1, pivot) * tail(row, -1));
  }
  return astype(squeeze(product, {-2, -1}), n.input(0).dtype());
}

Tensors top(const Node& n) {
  const auto [values, indices] =
      topk(n.input(0), n.ints("k", 1), n.attr("axis", -1), n.attr("largest", true));
  return {values, indices};
}

}  // namespace

Rules reduction_rules() {
  constexpr Traits reducing{.attributes = "axes keepdims noop_with_empty_axes",
                            .needs = Needs::values};
  return {
      {"ReduceSum", reducing, reduction<sum>},
      {"ReduceProd", reducing, reduction<prod>},
      {"ReduceMax", reducing, reduction<max>},
      {"ReduceMin", reducing, reduction<min>},
      {"ReduceMean", reducing, reduction<average>},
      {"ReduceL1", reducing, reduction<l1_norm>},
      {"ReduceL2", reducing, reduction<length>},
      {"ReduceSumSquare", reducing, reduction<sum_of_squares>},
      {"ReduceLogSum", reducing, reduction<log_sum>},
      {"ReduceLogSumExp", reducing, reduction<log_sum_exp>},
      {"ArgMax", "axis keepdims select_last_index", index_of_extreme<argmax>},
      {"ArgMin", "axis keepdims select_last_index", index_of_extreme<argmin>},
      {"CumSum", {"exclusive reverse", Needs::values}, prefix_scan<cumulative_sum, 0>},
      {"CumProd", {"exclusive reverse", Needs::values}, prefix_scan<cumulative_prod, 1>},
      {"LogCumSumExp", {"axis", Needs::shapes}, cumulative_log_sum_exp},
      {"Det", {"", Needs::shapes}, determinant},
      {"TopK", with_settings("axis k largest sorted", Needs::nothing, 2), top},
  };
}

}  // namespace plait::onnx
