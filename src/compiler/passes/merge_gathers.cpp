// Upsampling, padding by reflection and rolling each take one gather for every spatial axis.
// Gathers at constant positions along two neighbouring axes become one, with a table of pixels.
#include "compiler/passes/pattern.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// For each pixel in the plane of the axes `first` and `first` + 1, the pixel that the gather `x`
/// copies. Empty unless its indices are constant, in range and the same for every plane.
std::vector<std::int64_t> source_pixels(const Tensor& x, int first) {
  const Call call(x);
  const Tensor& indices = call.input(1);
  const int axis = call.axis();
  if (!indices.node().has_data() || indices.is_gpu() ||
      indices.size() != indices.shape(first) * indices.shape(first + 1))
    return {};
  const Shape& source = call.shape(0);
  const std::int64_t width = source[first + 1];
  const Shape plane{x.shape(first), x.shape(first + 1)};
  const Strides steps{axis == first || source[first] == 1 ? 0 : width,
                      axis != first || width == 1 ? 0 : 1};
  std::vector pixels = offsets_of(plane, {steps});
  const std::vector picks = elements_of<std::int64_t>(
      reshape(indices, {indices.shape(first), indices.shape(first + 1)}), plane);
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    if (picks[i] < 0 || picks[i] >= source[axis]) return {};
    pixels[i] += picks[i] * (axis == first ? width : 1);
  }
  return pixels;
}

}  // namespace

Tensor merged_gathers(const Tensor& root) {
  // With fewer planes, reading the table would cost more than the second gather.
  constexpr std::int64_t fewest_planes = 3;
  if (!is_op(root, gather_op)) return {};
  const Tensor& input = input_of(root, 0);
  const Tensor& inner = is_op(input, reshape_op) ? input_of(input, 0) : input;
  if (!is_op(inner, gather_op) || inner.ndim() != root.ndim()) return {};
  const auto [low, high] = std::minmax({Call(root).axis(), Call(inner).axis()});
  // A merged gather is along the second axis of its plane.
  const int first = high - 1;
  if (low < first || first < 0) return {};
  const auto flattened = [first](Shape shape) {
    shape[first + 1] *= std::exchange(shape[first], 1);
    return shape;
  };
  if (flattened(input.shape()) != flattened(inner.shape())) return {};
  Shape table(root.ndim(), 1);
  for (const int axis : {first, high}) table[axis] = root.shape(axis);
  if (root.size() < fewest_planes * element_count(table)) return {};

  std::vector pixels = source_pixels(root, first);
  const std::vector earlier = source_pixels(inner, first);
  if (pixels.empty() || earlier.empty()) return {};
  for (std::int64_t& pixel : pixels) pixel = earlier[pixel];
  const Tensor& source = input_of(inner, 0);
  return take_along_axis(reshape(source, flattened(source.shape())),
                         tensor(pixels, table, {.device = Device()}), high);
}

Tensor rolled_by_gather(const Tensor& root) {
  // Shorter runs are copied faster than they are gathered.
  constexpr std::int64_t shortest_run = 32;
  if (!is_op(root, concat_op) || root.node().inputs.size() != 2 ||
      !is_op(input_of(root, 0), slice_op))
    return {};
  const int axis = Call(root).axis();
  const Tensor& source = input_of(input_of(root, 0), 0);
  const Strides dense = dense_strides(root.shape());
  if (source.shape() != root.shape() || dense[axis] < shortest_run) return {};
  std::vector<std::int64_t> positions;
  for (const Tensor& part : root.node().inputs) {
    if (!is_op(part, slice_op) || !same_node(input_of(part, 0), source)) return {};
    const Layout layout = slice_op.view(Call(part), {dense}).value();
    if (layout.strides != dense) return {};
    for (std::int64_t i = 0; i < part.shape(axis); ++i)
      positions.push_back((layout.offset / dense[axis]) + i);
  }
  return take(source, tensor(positions, {root.shape(axis)}, {.device = Device()}), axis);
}

}  // namespace plait
