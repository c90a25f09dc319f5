// Convolution as a matrix product whose rows are the output's pixels. No windows are copied: the
// product's tables of offsets point into the image, which is padded first if it has to be.
#include "backends/cpu/gemm.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"
#include "ops/window.hpp"

namespace plait::cpu {
namespace {

/// An image with so few channels, as a photo has, is used in the order in which it comes.
constexpr std::int64_t most_planar_channels = 4;

/// Emits a copy of `x`, which is dense in `order`, with zeros around it.
Operand padded(const Operand& x, const Order& order, const Window& window, Lowering& lowering) {
  Shape shape = x.shape;
  for (std::size_t i = 0; i < window.size(); ++i)
    shape[i + 2] += window[i].before + window[i].after;
  if (shape == x.shape) return x;
  Operand result = lowering.scratch(shape, real);
  result.layout.strides = dense_strides(shape, order);

  // A line runs along the last spatial axis, and through the channels if they lie within it.
  const int last = static_cast<int>(shape.size()) - 1;
  const std::int64_t pixel = result.layout.strides[last];
  const std::int64_t length = shape[last] * pixel;
  const std::int64_t before = window.back().before * pixel;
  const std::int64_t inside = x.shape[last] * pixel;
  Shape lines = x.shape;
  lines[last] = 1;
  if (order.back() == 1) lines[1] = 1;
  Layout interior{result.layout.strides};
  for (int axis = 2; axis < last; ++axis)
    interior.offset += window[axis - 2].before * interior.strides[axis];
  const std::vector from = offsets_of(lines, {x.layout.strides});
  const std::vector to = offsets_of(lines, interior);
  constexpr std::int64_t no_source = -1;
  std::vector<std::int64_t> sources(element_count(shape) / length, no_source);
  for (std::size_t i = 0; i < from.size(); ++i) sources[to[i] / length] = from[i];

  const auto run = [=](Buffers buffers) {
    parallel_stretches(std::ssize(sources), length, [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t i = first; i < end; ++i) {
        float* line = floats(result, buffers) + (i * length);
        float* next = line;
        if (sources[i] != no_source)
          next =
              std::copy_n(floats(x, buffers) + sources[i], inside, std::fill_n(line, before, 0.0F));
        std::fill(next, line + length, 0.0F);
      }
    });
  };
  lowering.emit(launch(run), {x}, {result}, "pad");
  return result;
}

}  // namespace

void lower_convolution(const Call& call, Lowering& lowering) {
  const Window window = window_of(call);
  const Shape& weight = call.shape(1);
  const auto groups = call.attr<std::int64_t>("groups");
  const Order order = channels_last(weight.size());

  Order x_order = order;
  if (call.shape(0)[1] <= most_planar_channels) {
    const Operand as_given = lowering.read(call.input(0), real);
    if (order_of(as_given.shape, as_given.layout.strides) == row_major(order.size()))
      x_order = row_major(order.size());
  }
  const Operand x = padded(lowering.read(call.input(0), real, x_order), x_order, window, lowering);

  // The rows are [batch, outputs...], and the depth is [taps..., channels of a group].
  const Strides& strides = x.layout.strides;
  Shape rows{x.shape[0]};
  Strides row_strides{strides[0]};
  Shape depth;
  Strides depth_strides;
  for (std::size_t i = 0; i < window.size(); ++i) {
    rows.push_back(window[i].output);
    row_strides.push_back(window[i].stride * strides[i + 2]);
    depth.push_back(window[i].size);
    depth_strides.push_back(window[i].dilation * strides[i + 2]);
  }
  depth.push_back(weight[1]);
  depth_strides.push_back(strides[1]);

  const Panels panels(element_count(depth), weight[0] / groups);
  const Operand packed =
      read_panels(lowering, call.input(1), order, panels, [&](const Strides& /*dense*/) {
        return Matrices{offsets_of({groups}, {{panels.columns() * panels.depth()}}), 1,
                        panels.depth()};
      });
  Gemm gemm{x, offsets_of(rows, {row_strides}), offsets_of(depth, {depth_strides}), packed, panels,
            {}};
  for (std::int64_t group = 0; group < groups; ++group) {
    gemm.items.push_back({group * weight[1] * strides[1], group, 0, group * panels.columns()});
  }
  emit_gemm(std::move(gemm), order, lowering);
}

}  // namespace plait::cpu
