// Convolution as an implicit GEMM whose rows are the output's pixels. There is no im2col: the
// GEMM's tables of offsets point into the image. Only an image of few channels is padded by a copy.
#include "backends/cpu/ops/gemm.hpp"
#include "backends/cpu/ops/winograd.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/convolution/window.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// An image with at most this many channels, such as RGB, is read in its existing layout.
constexpr std::int64_t most_planar_channels = 4;
/// With fewer channels, testing each tap at the edges takes longer than a padded copy.
constexpr std::int64_t fewest_skipping_channels = 8;

/// Emits a copy of `x`, which is dense in `order`, with zeros around it.
Operand padded(const Operand& x, const Order& order, const Window& window, Lowering& lowering) {
  Shape shape = x.shape;
  for (std::size_t i = 0; i < window.size(); ++i)
    shape[i + 2] += window[i].before + window[i].after;
  // Planes are interleaved by lines, so that the thread that copies a line is the one to use it.
  Order copied = order;
  if (order.back() != 1) std::rotate(copied.begin() + 1, copied.begin() + 2, copied.end() - 1);
  Operand result = lowering.scratch(shape, real);
  result.layout.strides = dense_strides(shape, copied);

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
    parallel_ranges(std::ssize(sources), length, [&](std::int64_t first, std::int64_t end) {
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

/// The matrix of all windows of an image. Its element (pixel, tap) is at the sum of their offsets.
struct Patches {
  Operand x;
  /// [batch, outputs...]
  std::vector<std::int64_t> pixels;
  /// [taps..., channels of a group]
  std::vector<std::int64_t> taps;
  std::int64_t group_step;
};

/// For each output pixel, the taps that lie in the padding.
std::vector<std::uint64_t> taps_outside(std::int64_t batch, const Window& window) {
  std::vector<std::uint64_t> outside(batch);
  const std::int64_t taps = element_count(per_axis(window, &WindowAxis::size));
  std::int64_t step = taps;
  for (const WindowAxis& axis : window) {
    step /= axis.size;
    std::vector<std::uint64_t> own(axis.output);
    for (std::int64_t i = 0; i < axis.output; ++i) {
      const auto [first, last] = axis.taps(i);
      for (std::int64_t tap = 0; tap < taps && last - first < axis.size; ++tap) {
        const std::int64_t place = tap / step % axis.size;
        own[i] |= std::uint64_t{place < first || place >= last} << tap;
      }
    }
    std::vector<std::uint64_t> finer;
    finer.reserve(outside.size() * own.size());
    for (const std::uint64_t outer : outside) {
      for (const std::uint64_t inner : own) finer.push_back(outer | inner);
    }
    outside = std::move(finer);
  }
  return outside;
}

/// How many elements before `x` its padding would start.
std::int64_t padding_before(const Operand& x, const Window& window) {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < window.size(); ++i)
    count += window[i].before * x.layout.strides[i + 2];
  return count;
}

Operand read_padded(const Tensor& image, const Window& window, simd::Words words,
                    Lowering& lowering) {
  const bool has_pairs = words != simd::Words::floats;
  Order order = channels_last(image.ndim());
  if (image.shape(1) <= most_planar_channels && !has_pairs) {
    const Operand as_given = lowering.read(image, real);
    if (order_of(as_given.shape, as_given.layout.strides) == row_major(order.size()))
      order = row_major(order.size());
  }
  if (has_padding(window))
    return padded(read_words(lowering, image, order, words), order, window, lowering);
  return has_pairs ? read_words(lowering, image, order, words) : read_rows(lowering, image, order);
}

Patches patches_of(const Operand& x, const Window& window, std::int64_t groups) {
  const Strides& strides = x.layout.strides;
  Shape pixels{x.shape[0]};
  Strides pixel_strides{strides[0]};
  Shape taps;
  Strides tap_strides;
  for (std::size_t i = 0; i < window.size(); ++i) {
    pixels.push_back(window[i].output);
    pixel_strides.push_back(window[i].stride * strides[i + 2]);
    taps.push_back(window[i].size);
    tap_strides.push_back(window[i].dilation * strides[i + 2]);
  }
  taps.push_back(x.shape[1] / groups);
  tap_strides.push_back(strides[1]);
  return {x, offsets_of(pixels, {pixel_strides}), offsets_of(taps, {tap_strides}),
          taps.back() * strides[1]};
}

/// Each group has its own channels of the image, and its own columns of the result.
std::vector<Gemm::Item> items_of(const Patches& patches, const Panels& panels,
                                 std::int64_t groups) {
  std::vector<Gemm::Item> items(groups);
  for (std::int64_t group = 0; group < groups; ++group)
    items[group] = {group * patches.group_step, group, 0, group * panels.columns()};
  return items;
}

}  // namespace

Gemm over_windows(const Operand& x, const Window& window, std::int64_t groups,
                  const Operand& weights, const Panels& panels) {
  Patches patches = patches_of(x, window, groups);
  const std::int64_t before = padding_before(x, window);
  for (std::int64_t& pixel : patches.pixels) pixel -= before;
  Gemm gemm{patches.x, patches.pixels, patches.taps,
            weights,   panels,         items_of(patches, panels, groups)};
  if (has_padding(window)) {
    gemm.outside = taps_outside(x.shape[0], window);
    gemm.zeros.resize(x.shape[1] / groups);
  }
  return gemm;
}

void lower_convolution(const Call& call, Lowering& lowering) {
  const auto groups = call.attr<std::int64_t>("groups");
  const Window window = window_of(call);
  const simd::Words words = words_for(call, call.shape(1)[1], lowering);
  const std::optional tiling = Tiling::choose(window, call.shape(0)[0], call.shape(1),
                                              lowering.is_fixed(call.input(1)), words);
  if (tiling && groups == 1) return lower_winograd(call, *tiling, words, lowering);
  const Order order = channels_last(call.shape(0).size());
  const bool skips_padding =
      has_padding(window) && call.shape(1)[1] >= fewest_skipping_channels &&
      element_count(per_axis(window, &WindowAxis::size)) <= simd::Padding::most_taps;
  const Operand x = read_padded(call.input(0), skips_padding ? Window() : window, words, lowering);
  Window left = window;
  for (WindowAxis& axis : left) {
    if (!skips_padding) axis.before = axis.after = 0;
  }
  Panels panels(element_count(per_axis(window, &WindowAxis::size)) * x.shape[1] / groups,
                call.shape(1)[0] / groups, words);
  const std::int64_t depth = panels.unpaired().depth();
  const Operand weights =
      read_panels(lowering, call.input(1), order, panels, [&](const Strides& /*dense*/) {
        return Matrices{offsets_of({groups}, {{panels.columns() * depth}}), 1, depth};
      });
  emit_gemm(over_windows(x, left, groups, weights, panels), order, lowering);
}

/// The weight gradient is the same matrix of windows, transposed, times the gradient of the result.
void lower_weight_gradient(const Call& call, Lowering& lowering) {
  const auto groups = call.attr<std::int64_t>("groups");
  const std::int64_t channels = call.shape(1)[1];
  const Window window = window_of_adjoint(call);
  const std::optional tiling =
      Tiling::choose(window, call.shape(0)[0], call.output().shape(), false, simd::Words::floats);
  if (tiling && groups == 1 && window.size() == 2)
    return lower_winograd_weight_gradient(call, *tiling, lowering);
  Order order = channels_last(call.shape(0).size());
  const Patches patches =
      patches_of(read_padded(call.input(0), window, simd::Words::floats, lowering), window, groups);
  Panels panels(std::ssize(patches.pixels), channels / groups);
  const Operand dy =
      read_panels(lowering, call.input(1), order, panels, [&](const Strides& /*dense*/) {
        return Matrices{offsets_of({groups}, {{panels.columns()}}), channels, 1};
      });
  std::ranges::rotate(order, order.begin() + 1);
  emit_gemm(
      {patches.x, patches.taps, patches.pixels, dy, panels, items_of(patches, panels, groups)},
      order, lowering);
}

}  // namespace plait::cpu
