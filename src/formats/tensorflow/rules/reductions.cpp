// Reductions, running sums and sorting.
#include "formats/tensorflow/rule.hpp"

namespace plait::tensorflow {
namespace {

/// With no axes, TensorFlow reduces none.
template <Tensor (*reduce)(const Tensor&, const Ints&, bool)>
Outputs reduced(N n) {
  if (n[1].size() == 0) return n[0];
  return astype(reduce(n[0], flatten(n[1]), n.flag("keep_dims")), n[0].dtype());
}

Tensor euclidean_norm(const Tensor& x, const Ints& axes, bool keeps) {
  return sqrt(sum(square(x), axes, keeps));
}

template <Tensor (*find)(const Tensor&, std::optional<int>, bool)>
Outputs extreme(N n) {
  return astype(find(n[0], n.axis(1), false), n.dtype("output_type", DType::int64));
}

template <Tensor (*scan)(const Tensor&, const Ints&), int neutral>
Outputs scanned(N n) {
  const int axis = n.axis(1);
  const auto turned = [&](const Tensor& x) { return n.flag("reverse") ? flip(x, axis) : x; };
  Tensor x = turned(n[0]);
  if (n.flag("exclusive"))
    x = concat(
        {full_like(slice(x, 0, 1, {.axes = axis}), neutral), slice(x, 0, -1, {.axes = axis})},
        axis);
  return astype(turned(scan(x, axis)), n[0].dtype());
}

Outputs largest(N n) {
  const auto [values, indices] = topk(n[0], n[1]);
  return {values, astype(indices, n.dtype("index_type", DType::int32))};
}

Outputs is_among_largest(N n) {
  const Tensor own = take_along_axis(n[0], expand_dims(n[1], 1), 1);
  const Tensor better = sum(n[0] > own, 1);
  return logical_and(better < (n.inputs.size() > 2 ? TensorLike(n[2]) : n.number("k")),
                     all(isfinite(n[0]), 1));
}

}  // namespace

Rules reduction_rules() {
  return {
      {"Sum", reduced<sum>, Needs::nothing, reads(1)},
      {"Mean", reduced<mean>, Needs::nothing, reads(1)},
      {"Prod", reduced<prod>, Needs::nothing, reads(1)},
      {"Max", reduced<max>, Needs::nothing, reads(1)},
      {"Min", reduced<min>, Needs::nothing, reads(1)},
      {"Any", reduced<any>, Needs::nothing, reads(1)},
      {"All", reduced<all>, Needs::nothing, reads(1)},
      {"EuclideanNorm", reduced<euclidean_norm>, Needs::nothing, reads(1)},
      {"L2Loss", [](N n) -> Outputs { return sum(square(n[0])) * 0.5; }},
      {"ArgMax", extreme<argmax>, Needs::nothing, reads(1), "output:output_type=int64"},
      {"ArgMin", extreme<argmin>, Needs::nothing, reads(1), "output:output_type=int64"},
      {"Cumsum", scanned<cumulative_sum, 0>, Needs::nothing, reads(1)},
      {"Cumprod", scanned<cumulative_prod, 1>, Needs::nothing, reads(1)},
      {"TopKV2", largest, Needs::nothing, reads(), "values indices"},
      {"InTopK InTopKV2", is_among_largest},
  };
}

}  // namespace plait::tensorflow
