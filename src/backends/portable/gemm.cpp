#include "backends/portable/gemm.hpp"

#include "backends/gpu/reduction.hpp"

namespace plait::portable {
namespace {

using Axis = Gemm::Axis;

Gemm::Axes merged(const Gemm::Axes& axes) {
  Gemm::Axes fewer;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    const auto continues = [&](std::int64_t Axis::* stride) {
      return fewer.back().*stride == axis.*stride * axis.size;
    };
    const bool joins = !fewer.empty() && fewer.back().edge < 0 && axis.edge < 0 &&
                       continues(&Axis::a) && continues(&Axis::b) && continues(&Axis::y);
    const std::int64_t outer = joins ? fewer.back().size : 1;
    if (joins) fewer.pop_back();
    fewer.emplace_back(axis).size *= outer;
  }
  if (fewer.empty()) fewer.emplace_back();
  return fewer;
}

}  // namespace

std::int64_t size_of(const Gemm::Axes& axes) {
  std::int64_t size = 1;
  for (const Axis& axis : axes) size *= axis.size;
  return size;
}

void Gemm::simplify() {
  const std::array groups{&batch, &rows, &columns, &depth};
  std::vector<Edge> crossed;
  for (int i = 0; i < std::ssize(edges); ++i) {
    std::vector<Axis*> along;
    std::int64_t last = edges[i].start;
    for (Axes* group : groups) {
      for (Axis& axis : *group) {
        if (axis.edge == i) last += along.emplace_back(&axis)->step * (axis.size - 1);
      }
    }
    const bool is_crossed = edges[i].start < 0 || last >= edges[i].size;
    for (Axis* axis : along) axis->edge = is_crossed ? static_cast<int>(crossed.size()) : -1;
    if (is_crossed) crossed.push_back(edges[i]);
  }
  edges = std::move(crossed);
  for (Axes* group : groups) *group = merged(*group);
}

gpu::BoundedKernel Gemm::kernel(const std::optional<Kernel>& rest) const {
  const auto list = [&](const auto& field) {
    Shape values;
    for (const Axes* group : {&batch, &rows, &columns, &depth}) {
      for (const Axis& axis : *group) values.push_back(std::invoke(field, axis));
    }
    return values;
  };
  const auto bounds_of = [&](bool is_b) {
    std::vector<gpu::Bound> bounds;
    for (int i = 0; i < std::ssize(edges); ++i) {
      const Strides steps = list([i](const Axis& axis) { return axis.edge == i ? axis.step : 0; });
      if (edges[i].of_b == is_b) bounds.push_back({0, steps, edges[i].start, edges[i].size});
    }
    return bounds;
  };
  Strides kept = list(&Axis::y);
  kept.resize(kept.size() - depth.size());
  gpu::Reduction sum(list(&Axis::size), y, kept);
  const int left = sum.load(a, list(&Axis::a), bounds_of(false));
  const int terms = sum.multiply(left, sum.load(b, list(&Axis::b), bounds_of(true)));
  return std::move(sum).finish(Reducer::sum, terms, rest);
}

}  // namespace plait::portable
