#include "backends/cuda/ops/folding.hpp"

#include <algorithm>

#include "backends/gpu/reduction.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cuda {
namespace {

/// Tensor cores read channels in eights, or as the four of a padded RGB pixel.
constexpr std::int64_t padded_pixel = 4;
constexpr std::int64_t channel_unit = 8;
/// With fewer pixels folded into one, the fast engines decline. More only add zeros to the filters.
constexpr std::int64_t folded_pixels = 8;

}  // namespace

Folding::Folding(const Convolution& plain) : problem(plain), stride(plain.window.back().stride) {
  const bool pads = is_half(plain.dtype) && plain.groups == 1 && !plain.is_pointwise() &&
                    plain.pass != Convolution::Pass::input_gradient;
  const bool has_few_channels = pads && plain.channels <= padded_pixel;
  if (pads)
    problem.channels = has_few_channels ? padded_pixel : round_up(plain.channels, channel_unit);
  image = {plain.batch, problem.channels};
  before = {0, 0};
  filters = {1, plain.filters};
  // Most engines need symmetric padding, so any excess at one end goes into the image's copy.
  for (WindowAxis& axis : problem.window) {
    const std::int64_t both = std::min(axis.before, axis.after);
    before.push_back(axis.before - both);
    image.push_back(axis.input += axis.before + axis.after - (2 * both));
    axis.before = axis.after = both;
    filters.push_back(axis.size);
  }

  const WindowAxis& last = plain.window.back();
  while (has_few_channels && 2 * copies * stride <= folded_pixels &&
         last.output % (2 * copies) == 0)
    copies *= 2;
  if (const std::int64_t pixels = copies * stride;
      has_few_channels && last.dilation == 1 && pixels % 2 == 0) {
    const std::int64_t taps = ceil_div(last.size + pixels - stride, pixels);
    const std::int64_t outputs = last.output / copies;
    problem.window.back() = {.input = outputs + taps - 1, .output = outputs, .size = taps};
    problem.channels *= pixels;
    problem.filters *= copies;
    image.back() = problem.window.back().input * pixels;
    before.back() = last.before;
    filters.front() = copies;
    filters.back() = taps * pixels;
  } else {
    copies = 1;
  }
  changes_filters = image[1] != plain.channels || problem.channels != plain.channels;
  filters.push_back(image[1] / plain.groups);
  if (problem.window.size() == 1) problem.window.insert(problem.window.begin(), WindowAxis{});
}

gpu::BoundedKernel Folding::spread(const Operand& weight, const Operand& padded) const {
  using Kind = Instruction::Kind;
  const std::size_t rank = filters.size();
  Strides strides = arranged_by(weight.layout.strides, channels_last(weight.shape.size()));
  strides.insert(strides.begin(), -stride * weight.layout.strides.back());
  Strides tap(rank);
  Strides channel(rank);
  tap.front() = -stride;
  tap[rank - 2] = channel.back() = 1;
  return {
      {.extent = filters,
       .kept_axes = rank,
       .accesses = {{weight.buffer, weight.dtype, weight.layout.offset, strides},
                    {padded.buffer, padded.dtype, 0, dense_strides(filters)}},
       .code =
           {{.kind = Kind::load, .dtype = padded.dtype, .access = 0},
            {.kind = Kind::store, .dtype = padded.dtype, .operands = {0, -1, -1}, .access = 1}}},
      {{0, tap, 0, weight.shape.back()}, {0, channel, 0, weight.shape[1]}}};
}

gpu::BoundedKernel Folding::collect(const Operand& padded, const Operand& weight) const {
  const Order order = channels_last(weight.shape.size());
  Shape extent = arranged_by(weight.shape, order);
  extent.push_back(copies);
  Strides strides = dense_strides(filters);
  strides.front() += stride * filters.back();
  std::ranges::rotate(strides, strides.begin() + 1);
  gpu::Reduction sum(extent, weight, arranged_by(weight.layout.strides, order));
  const int terms = sum.load(padded, strides);
  return std::move(sum).finish(Reducer::sum, terms, {});
}

}  // namespace plait::cuda
