// Views of a part of a tensor: slices and sliding windows.
#include <algorithm>
#include <limits>

#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// The elements that a slice takes from one axis.
struct Range {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

Range python_range(std::int64_t size, std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) fail("a step must not be zero");
  if (size == unknown_dim) return {.count = unknown_dim};
  step = std::clamp(step, -size - 1, size + 1);
  const auto resolve = [&](std::int64_t bound) {
    const std::int64_t lowest = step < 0 ? -1 : 0;
    return std::clamp(bound < 0 ? bound + size : bound, lowest, size + lowest);
  };
  const std::int64_t distance = (resolve(stop) - resolve(start)) * (step < 0 ? -1 : 1);
  if (distance <= 0) return {};
  const std::int64_t count = ceil_div(distance, std::abs(step));
  // With only one element the step is dropped, since it could make the strides overflow.
  return {resolve(start), count > 1 ? step : 1, count};
}

std::vector<Range> ranges_of(const Call& call) {
  const Shape& shape = call.shape(0);
  const auto& starts = call.ints("starts");
  const auto& stops = call.ints("stops");
  const auto& axes = call.ints("axes");
  const auto& steps = call.ints("steps");
  const std::size_t count = starts.size();
  if (stops.size() != count || (!axes.empty() && call.axes().size() != count) ||
      (!steps.empty() && steps.size() != count)) {
    fail("starts, stops, axes and steps must be equally long");
  }
  std::vector<Range> ranges;
  for (const std::int64_t size : shape) ranges.push_back({.count = size});
  for (std::size_t i = 0; i < count; ++i) {
    const int axis =
        normalize_axis(axes.empty() ? static_cast<std::int64_t>(i) : axes[i], shape.size());
    ranges[axis] = python_range(shape[axis], starts[i], stops[i], steps.empty() ? 1 : steps[i]);
  }
  return ranges;
}

/// Scatters `part` into zeros, at the positions that the slice reads.
Tensor spread(const Call& call, const Tensor& part) {
  Tensor forward = part;
  std::vector<std::int64_t> before;
  std::vector<std::int64_t> after;
  std::vector<std::int64_t> step;
  for (const Range& range : ranges_of(call)) {
    const std::size_t axis = step.size();
    const std::int64_t last = range.start + ((range.count - 1) * range.step);
    if (range.step < 0) forward = flip(forward, axis);
    before.push_back(std::min(range.start, last));
    after.push_back(call.shape(0)[axis] - 1 - std::max(range.start, last));
    step.push_back(std::abs(range.step));
  }
  return apply(pad_op, {forward, scalar_tensor(0, part.dtype())},
               {{"before", before}, {"after", after}, {"step", step}});
}

Tensor select_part(const Call& call) {
  const Tensor& part = call.input(1);
  const Tensor inside = full(part.shape(), true, {.device = home_of(part)});
  return where(spread(call, inside), spread(call, part), call.input(0));
}

}  // namespace

const Op slice_op{
    .name = "slice",
    .shape =
        [](const Call& call) {
          Shape shape;
          for (const Range& range : ranges_of(call)) shape.push_back(range.count);
          return shape;
        },
    .expand =
        [](const Call& call) {
          const bool whole =
              call.shape(0) == call.output().shape() &&
              std::ranges::all_of(call.ints("steps"), [](auto step) { return step > 0; });
          return whole ? call.input(0) : Tensor();
        },
    .view = [](const Call& call, const Layout& layout) -> std::optional<Layout> {
      Layout result{{}, layout.offset};
      for (const Range& range : ranges_of(call)) {
        const std::int64_t stride = layout.strides[result.strides.size()];
        result.offset += range.start * stride;
        result.strides.push_back(range.step * stride);
      }
      return result;
    },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {dy.size() == 0 ? Tensor() : spread(call, dy)};
    },
};

const Op slice_scatter_op{
    .name = "slice_scatter",
    .shape =
        [](const Call& call) {
          if (const Shape shape = slice_op.shape(call);
              !std::ranges::equal(shape, call.shape(1), sizes_fit)) {
            fail("a slice of {} cannot take a part of {}", to_string(shape),
                 to_string(call.shape(1)));
          }
          return call.shape(0);
        },
    .expand =
        [](const Call& call) {
          if (call.input(1).size() == 0) return call.input(0);
          if (std::ranges::any_of(ranges_of(call), [](const Range& x) { return x.step < 0; }))
            return select_part(call);
          return call.shape(0) == call.shape(1) ? call.input(1) : Tensor();
        },
    .decompose = select_part,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Attributes& slice = call.output().node().attributes;
      const Tensor part = apply(slice_op, {dy}, slice);
      return {call.needs(0) ? apply(slice_scatter_op, {dy, zeros_like(part)}, slice) : Tensor(),
              part};
    },
    .reference =
        [](const Call& call, const Tensor& result) {
          const Layout place = slice_op.view(call, {dense_strides(result.shape())}).value();
          call.input(0).copy_to(mutable_data(result), result.dtype());
          const Tensor part = call.input(1).contiguous();
          const std::size_t width = byte_size(result.dtype(), 1);
          const auto* source = static_cast<const std::byte*>(part.data());
          for (const std::int64_t offset : offsets_of(part.shape(), place)) {
            std::copy_n(source, width, mutable_data(result) + (offset * width));
            source += width;
          }
        },
    .operands = Operands::elements,
};

namespace {

const Op flip_op{
    .name = "flip",
    .shape = same_as_input,
    .expand =
        [](const Call& call) {
          const std::vector<std::int64_t> axes = call.axes();
          const std::vector<std::int64_t> minus_one(axes.size(), -1);
          const std::vector open_end(axes.size(), std::numeric_limits<std::int64_t>::min());
          return slice(call.input(0), minus_one, open_end, {.axes = axes, .steps = minus_one});
        },
};

const Op unfold_op{
    .name = "unfold",
    .shape =
        [](const Call& call) {
          const auto size = call.attr<std::int64_t>("size");
          const auto step = call.attr<std::int64_t>("step");
          const auto dilation = call.attr<std::int64_t>("dilation");
          if (std::min({size, step, dilation}) < 1)
            fail("size, step and dilation must be positive");
          Shape shape = call.shape(0);
          std::int64_t& length = shape[call.axis()];
          if (length != unknown_dim) {
            if (length == 0 || size - 1 > (length - 1) / dilation) {
              fail("a window of {} elements does not fit an axis of size {}", size, length);
            }
            length = ((length - 1 - (size - 1) * dilation) / step) + 1;
          }
          shape.push_back(size);
          return shape;
        },
    .view = [](const Call& call, const Layout& layout) -> std::optional<Layout> {
      Layout result = layout;
      // As in a slice, the distance is dropped if the axis has only one element.
      const auto stride_of = [&](std::string_view distance, int axis) {
        return layout.strides[call.axis()] *
               (call.output().shape(axis) > 1 ? call.attr<std::int64_t>(distance) : 1);
      };
      result.strides.push_back(stride_of("dilation", -1));
      result.strides[call.axis()] = stride_of("step", call.axis());
      return result;
    },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      // Unfolding the positions tells where each element of each window came from.
      const int axis = call.axis();
      std::vector<std::int64_t> order = axes_between(0, dy.ndim() - 1);
      order.insert(order.begin() + axis + 1, dy.ndim() - 1);
      const auto in_line = [&](const Tensor& x) {
        return flatten(permute_dims(x, order), axis, axis + 1);
      };
      const Tensor sources = reapply(call.output(), {positions_along(call.input(0), axis)});
      return {scatter_add(zeros_like(call.input(0)), in_line(sources), in_line(dy), axis)};
    },
};

}  // namespace

Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops, const SliceOptions& options) {
  return apply(
      slice_op, {x},
      {{"starts", starts}, {"stops", stops}, {"axes", options.axes}, {"steps", options.steps}});
}

Tensor slice_scatter(const Tensor& x, const Tensor& part, const Ints& starts, const Ints& stops,
                     const SliceOptions& options) {
  return apply(
      slice_scatter_op, {x, astype(part, x.dtype())},
      {{"starts", starts}, {"stops", stops}, {"axes", options.axes}, {"steps", options.steps}});
}

Tensor flip(const Tensor& x, const Ints& axes) { return apply(flip_op, {x}, {{"axes", axes}}); }

Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step,
              std::int64_t dilation) {
  return apply(unfold_op, {x},
               {{"axis", axis}, {"size", size}, {"step", step}, {"dilation", dilation}});
}

Tensors split(const Tensor& x, const std::vector<std::int64_t>& sizes, int axis) {
  Tensors pieces;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("split: the size {} is negative", size);
    if (size > most_tensor_elements - start)
      fail("split: the sizes {} add up to more than any axis has", to_string(sizes));
    pieces.push_back(slice(x, start, start + size, {.axes = axis}));
    start += size;
  }
  if (is_ranked(x) && !sizes_fit(start, x.shape(axis))) {
    fail("split: the sizes add up to {}, but axis {} has size {}", start, axis, x.shape(axis));
  }
  return pieces;
}

}  // namespace plait
