#include "formats/common/batch_samples.hpp"

#include "ops/elementwise/narrowing.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Tensor wide(const Tensor& x) {
  return astype(x, is_floating(x.dtype()) ? DType::float64 : DType::int64);
}

/// to - from, but zero where both are the same infinity.
Tensor rise(const Tensor& from, const Tensor& to) {
  return where(from == to, 0, wide(to) - wide(from));
}

std::optional<Line> line_through(const Tensors& seen) {
  const Tensor slope = trunc_divide(rise(seen[0], seen[1]), sample_batches[1] - sample_batches[0]);
  const Tensor start = wide(seen[0]) - (slope * sample_batches[0]);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (!same_elements(astype(start + (slope * sample_batches[i]), seen[0].dtype()), seen[i]))
      return {};
  }
  return Line{start, slope};
}

std::optional<Trend> progression(const Tensors& seen) {
  const Shape& shape = seen[0].shape();
  const auto axis =
      static_cast<int>(std::ranges::mismatch(shape, seen[2].shape()).in1 - shape.begin());
  if (axis == seen[0].ndim() || shape[axis] < 2) return {};
  const auto item = [&](int i) { return slice(seen[0], i, i + 1, {.axes = axis}); };
  Trend trend{.values = {wide(item(0)), rise(item(0), item(1))}, .along = Shape(shape.size(), 1)};
  const auto& [start, slope] = trend.values;
  Tensors lengths;
  for (const Tensor& x : seen) {
    if (x.ndim() != seen[0].ndim()) return {};
    if (!same_elements(astype(start + (slope * positions_along(x, axis)), seen[0].dtype()), x))
      return {};
    lengths.push_back(scalar_tensor(x.shape(axis), DType::int64));
  }
  trend.length = line_through(lengths);
  trend.along[axis] = -1;
  return trend.length ? std::optional(trend) : std::nullopt;
}

}  // namespace

bool is_open(const TensorSpec& spec) {
  return !spec.shape || std::ranges::count(*spec.shape, unknown_dim) > 0;
}

bool only_batch_is_open(const TensorSpec& spec) {
  return spec.shape && !spec.is_sequence && !spec.is_optional &&
         (spec.shape->empty() ||
          std::count(spec.shape->begin() + 1, spec.shape->end(), unknown_dim) == 0);
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  const Tensor x = unpacked(a);
  const Tensor y = unpacked(b);
  return all(logical_or(x == y, logical_and(isnan(x), isnan(y)))).item<bool>();
}

std::optional<Trend> trend_of(const Tensors& seen) {
  const auto is_like_first = [&](const Tensor& x) { return x.shape() == seen[0].shape(); };
  if (!std::ranges::all_of(seen, is_like_first)) return progression(seen);
  const std::optional<Line> line = line_through(seen);
  return line ? std::optional(Trend{*line}) : std::nullopt;
}

}  // namespace plait
