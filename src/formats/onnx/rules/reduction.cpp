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

Tensor sum_of_magnitudes(const Tensor& x, const Ints& axes, bool keep) {
  return sum(abs(x), axes, keep);
}

Tensor sum_of_squares(const Tensor& x, const Ints& axes, bool keep) {
  return sum(square(widened(x)), axes, keep);
}

Tensor length(const Tensor& x, const Ints& axes, bool keep) {
  return sqrt(sum_of_squares(x, axes, keep));
}

Tensor log_sum(const Tensor& x, const Ints& axes, bool keep) { return log(sum(x, axes, keep)); }

Tensor log_sum_exp(const Tensor& x, const Ints& axes, bool keep) {
  // Shifting by the maximum keeps exp() finite, unless the maximum itself is not.
  const Tensor top = max(x, axes, keepdims).detach();
  const Tensor shift = where(isinf(top), 0, top);
  const Tensor result = log_sum(exp(x - shift), axes, keepdims) + shift;
  return keep ? result : squeeze(result, axes);
}

template <Tensor (*find)(const Tensor&, std::optional<int>, bool)>
Tensor index_of_extreme(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  const bool keep = n.attr("keepdims", true);
  if (!n.attr("select_last_index", false)) return find(x, axis, keep);
  return take(shape_of(x), tensor({axis}, Shape{})) - 1 - find(flip(x, axis), axis, keep);
}

Tensor running_sum(const Node& n) {
  const int axis = n.input(1).item<int>();
  const auto oriented = [&](const Tensor& x) {
    return n.attr("reverse", false) ? flip(x, axis) : x;
  };
  Tensor x = oriented(n.input(0));
  if (n.attr("exclusive", false)) x = narrow(pad_axes(x, {axis}, {1, 0}), axis, 0, -1);
  return oriented(astype(cumulative_sum(x, axis), x.dtype()));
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
      {"ReduceL1", reducing, reduction<sum_of_magnitudes>},
      {"ReduceL2", reducing, reduction<length>},
      {"ReduceSumSquare", reducing, reduction<sum_of_squares>},
      {"ReduceLogSum", reducing, reduction<log_sum>},
      {"ReduceLogSumExp", reducing, reduction<log_sum_exp>},
      {"ArgMax", "axis keepdims select_last_index", index_of_extreme<argmax>},
      {"ArgMin", "axis keepdims select_last_index", index_of_extreme<argmin>},
      {"CumSum", {"exclusive reverse", Needs::values}, running_sum},
      {"TopK",
       {.attributes = "axis k largest sorted", .outputs = 2, .settings = all_but_first},
       top},
  };
}

}  // namespace plait::onnx
