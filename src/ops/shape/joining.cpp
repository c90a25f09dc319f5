// Ops that make a larger tensor of their inputs: joining, repeating and padding.
#include <algorithm>

#include "ops/eager_fusion.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// For reference kernels: copies `part` into `whole`, at `layout`.
template <class T>
void place(const Tensor& part, const Layout& layout, std::vector<T>& whole) {
  const std::vector<T> values = part.to_vector<T>();
  const std::vector<std::int64_t> offsets = offsets_of(part.shape(), layout);
  for (std::size_t i = 0; i < values.size(); ++i) whole[offsets[i]] = values[i];
}

Shape concatenated(const Call& call) {
  const int axis = call.axis();
  Shape shape = call.shape(0);
  for (std::size_t i = 1; i < call.inputs().size(); ++i) {
    const Shape& other = call.shape(i);
    for (std::size_t a = 0; a < shape.size(); ++a) {
      if (other.size() != shape.size() || (a != axis && !sizes_fit(shape[a], other[a]))) {
        fail("{} and {} may differ on axis {} only", to_string(call.shape(0)), to_string(other),
             axis);
      }
      if (a != axis) {
        shape[a] = std::max(shape[a], other[a]);
      } else {
        shape[a] = std::min(shape[a], other[a]) == unknown_dim ? unknown_dim : shape[a] + other[a];
      }
    }
    // Checking the count after each part keeps the sum from overflowing.
    element_count(shape);
  }
  return shape;
}

const Op tile_op{
    .name = "tile",
    .expand =
        [](const Call& call) {
          Shape counts = call.ints("repetitions");
          Shape sizes = call.shape(0);
          const std::size_t rank = std::max(counts.size(), sizes.size());
          counts.insert(counts.begin(), rank - counts.size(), 1);
          sizes.insert(sizes.begin(), rank - sizes.size(), 1);
          Shape spaced;
          Shape repeated;
          Shape merged;
          for (std::size_t i = 0; i < rank; ++i) {
            spaced.insert(spaced.end(), {1, sizes[i]});
            repeated.insert(repeated.end(), {counts[i], sizes[i]});
            merged.push_back(element_count({counts[i], sizes[i]}));
          }
          return reshape(broadcast_to(reshape(call.input(0), spaced), repeated), merged);
        },
};

/// Maps `position`, which may be in the padding, to the element of an axis of `size` that it
/// copies.
std::int64_t source_position(PadMode mode, std::int64_t position, std::int64_t size) {
  if (mode == PadMode::replicate || size == 1)
    return std::clamp<std::int64_t>(position, 0, size - 1);
  const std::int64_t period = mode == PadMode::circular ? size : 2 * (size - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

Tensor expand_pad(const Call& call) {
  const auto& pads = call.ints("pads");
  const auto mode = call.attr<PadMode>("mode");
  Tensor x = call.input(0);
  std::vector<std::int64_t> before(x.ndim(), 0);
  std::vector<std::int64_t> after = before;
  for (std::size_t i = 0; i < pads.size(); i += 2) {
    const int axis = x.ndim() - 1 - static_cast<int>(i / 2);
    const std::int64_t stop =
        std::max<std::int64_t>(x.shape(axis) + std::min<std::int64_t>(pads[i + 1], 0), 0);
    x = slice(x, -std::clamp<std::int64_t>(pads[i], -x.shape(axis), 0), stop, {.axes = axis});
    const std::int64_t added = call.output().shape(axis) - x.shape(axis);
    before[axis] = std::clamp<std::int64_t>(pads[i], 0, added);
    after[axis] = added - before[axis];
    if (mode == PadMode::constant || added == 0) continue;
    if (x.shape(axis) == 0) fail("an empty axis can only be padded with a constant");
    table_size({x.shape(axis) + added});
    std::vector<std::int64_t> sources = axes_between(-before[axis], x.shape(axis) + after[axis]);
    for (std::int64_t& source : sources) source = source_position(mode, source, x.shape(axis));
    x = take(x, tensor(sources, {std::ssize(sources)}, {.device = home_of(x)}), axis);
  }
  if (x.shape() == call.output().shape()) return x;
  return apply(pad_op, {x, call.input(1)},
               {{"before", before}, {"after", after}, {"step", Shape(x.ndim(), 1)}});
}

/// (x, fill; pads, mode): the public pad().
const Op pad_with_mode_op{
    .name = "pad",
    .shape =
        [](const Call& call) {
          const auto& pads = call.ints("pads");
          Shape shape = call.shape(0);
          if (pads.size() % 2 != 0 || pads.size() > 2 * shape.size()) {
            fail("{} amounts are not pairs for the axes of {}", pads.size(), to_string(shape));
          }
          for (std::size_t i = 0; i < pads.size(); i += 2) {
            std::int64_t& size = shape[shape.size() - 1 - (i / 2)];
            if (size == unknown_dim) continue;
            if (__builtin_add_overflow(size, pads[i], &size) ||
                __builtin_add_overflow(size, pads[i + 1], &size) || size < 0) {
              fail("the amounts {} and {} do not fit {}", pads[i], pads[i + 1],
                   to_string(call.shape(0)));
            }
          }
          return shape;
        },
    .expand =
        [](const Call& call) {
          const bool is_one_op = call.attr<PadMode>("mode") == PadMode::constant;
          return is_one_op ? expand_pad(call) : fused_expansion<expand_pad>(call);
        },
};

}  // namespace

std::vector<std::int64_t> offsets_of(const Shape& shape, const Layout& layout) {
  // Return early: the axes before an empty one may be arbitrarily long.
  if (element_count(shape) == 0) return {};
  std::vector<std::int64_t> offsets{layout.offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> finer;
    finer.reserve(offsets.size() * shape[axis]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i)
        finer.push_back(offset + (i * layout.strides[axis]));
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Layout layout_of_part(const Call& call, std::size_t part, const Layout& whole) {
  Layout layout = whole;
  if (call.output().node().op == &concat_op) {
    const int axis = call.axis();
    for (std::size_t i = 0; i < part; ++i)
      layout.offset += call.shape(i)[axis] * whole.strides[axis];
    return layout;
  }
  for (std::size_t axis = 0; axis < whole.strides.size(); ++axis) {
    layout.offset += call.ints("before")[axis] * whole.strides[axis];
    layout.strides[axis] *= call.ints("step")[axis];
  }
  return layout;
}

const Op concat_op{
    .name = "concat",
    .shape = concatenated,
    .expand = [](const Call& call) { return call.inputs().size() == 1 ? call.input(0) : Tensor(); },
    .gradient =
        [](const Call& call, const Tensor& dy) {
          std::vector<std::int64_t> sizes;
          for (const Tensor& input : call.inputs()) sizes.push_back(input.shape(call.axis()));
          return split(dy, sizes, call.axis());
        },
    .reference =
        [](const Call& call, const Tensor& result) {
          with_wide_type(result.dtype(), [&]<class T>(T) {
            std::vector<T> whole(result.size());
            for (std::size_t i = 0; i < call.inputs().size(); ++i) {
              place(call.input(i), layout_of_part(call, i, {result.strides()}), whole);
            }
            fill_with(result, whole);
          });
        },
    .operands = Operands::elements,
};

const Op pad_op{
    .name = "pad",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          for (std::size_t i = 0; i < shape.size(); ++i) {
            const std::int64_t gaps =
                std::max<std::int64_t>(shape[i] - 1, 0) * (call.ints("step")[i] - 1);
            shape[i] += call.ints("before")[i] + gaps + call.ints("after")[i];
          }
          return shape;
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      Shape stops = dy.shape();
      for (std::size_t i = 0; i < stops.size(); ++i) stops[i] -= call.ints("after")[i];
      return {slice(dy, call.ints("before"), stops, {.steps = call.ints("step")}), Tensor()};
    },
    .reference =
        [](const Call& call, const Tensor& result) {
          with_wide_type(result.dtype(), [&]<class T>(T) {
            std::vector<T> whole = elements_of<T>(call.input(1), result.shape());
            place(call.input(0), layout_of_part(call, 0, {result.strides()}), whole);
            fill_with(result, whole);
          });
        },
    .operands = Operands::elements,
};

Tensor concat(const Tensors& tensors, int axis) {
  if (tensors.empty()) fail("concat: there are no tensors to join");
  Tensors parts = in_common_dtype(tensors);
  // Many parts, such as a long loop's results, are joined in groups that share one small Plan.
  constexpr std::ptrdiff_t group = 256;
  if (std::ssize(parts) <= group) return apply(concat_op, std::move(parts), {{"axis", axis}});
  Tensors groups;
  for (std::ptrdiff_t first = 0; first < std::ssize(parts); first += group) {
    groups.push_back(concat(
        {parts.begin() + first, parts.begin() + std::min(first + group, std::ssize(parts))}, axis));
  }
  return concat(groups, axis);
}

Tensor stack(const Tensors& tensors, int axis) {
  Tensors parts;
  for (const Tensor& x : tensors) parts.push_back(expand_dims(x, axis));
  return concat(parts, axis);
}

Tensor tile(const Tensor& x, const Ints& repetitions) {
  return apply(tile_op, {x}, {{"repetitions", repetitions}});
}

Tensor pad(const Tensor& x, const Ints& pads, const PadOptions& options) {
  return apply(pad_with_mode_op, {x, scalar_tensor(options.value, x.dtype())},
               {{"pads", pads}, {"mode", options.mode}});
}

}  // namespace plait
