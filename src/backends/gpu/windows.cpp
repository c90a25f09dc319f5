#include "backends/gpu/windows.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/reduction.hpp"

namespace plait::gpu {
namespace {

using Kind = Instruction::Kind;

/// A reduction over the axes [batch, outputs..., channels | taps...].
Reduction over_windows(const Operand& y, const Window& window) {
  const Order order = channels_last(y.shape.size());
  Shape extent = arranged_by(y.shape, order);
  for (const WindowAxis& axis : window) extent.push_back(axis.size);
  return {extent, y, arranged_by(y.layout.strides, order)};
}

int load_image(Reduction& kernel, Operand x, const Window& window, Scalar padding) {
  const std::size_t taps = window.size() + 2;
  Strides strides(taps + window.size());
  strides[0] = x.layout.strides[0];
  strides[taps - 1] = x.layout.strides[1];
  std::vector<Bound> bounds;
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const std::int64_t stride = x.layout.strides[2 + i];
    Strides& steps =
        bounds.emplace_back(Bound{0, Strides(strides.size()), -axis.before, axis.input}).steps;
    steps[1 + i] = axis.stride;
    steps[taps + i] = axis.dilation;
    strides[1 + i] = axis.stride * stride;
    strides[taps + i] = axis.dilation * stride;
    x.layout.offset -= axis.before * stride;
  }
  return kernel.load(x, strides, bounds, padding);
}

/// Depthwise convolution, or with no `weight` max pooling. The whole epilogue is fused.
void emit_window(const Call& call, const Operand& weight, Lowering& lowering,
                 const Compile& compile) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Order order = channels_last(call.shape(0).size());
  const Operand x = lowering.read(call.input(0), dtype, order);
  const Operand y = lowering.write(call.output(), dtype, order);
  const std::optional<Kernel> rest = lowering.take_rest();
  lowering.emit(compile(weight.defined() ? depthwise(x, weight, y, window_of(call), rest)
                                         : max_pool(x, y, window_of(call), rest)),
                {x, weight}, {y});
}

}  // namespace

BoundedKernel padded_copy(const Operand& from, const Operand& to, const Shape& before) {
  const Order order = order_of(to.shape, to.layout.strides);
  const std::int64_t shift = std::inner_product(before.begin(), before.end(),
                                                from.layout.strides.begin(), std::int64_t{0});
  BoundedKernel kernel{{
      .extent = arranged_by(to.shape, order),
      .kept_axes = order.size(),
      .accesses = {{from.buffer, from.dtype, from.layout.offset - shift,
                    arranged_by(from.layout.strides, order)},
                   {to.buffer, to.dtype, to.layout.offset, arranged_by(to.layout.strides, order)}},
      .code = {{.kind = Kind::load, .dtype = to.dtype, .access = 0},
               {.kind = Kind::store, .dtype = to.dtype, .operands = {0, -1, -1}, .access = 1}},
  }};
  for (std::size_t i = 0; i < order.size(); ++i) {
    const int axis = order[i];
    if (from.shape[axis] == to.shape[axis] && before[axis] == 0) continue;
    Strides steps(order.size());
    steps[i] = 1;
    kernel.bounds.push_back({0, std::move(steps), -before[axis], from.shape[axis]});
  }
  return kernel;
}

BoundedKernel max_pool(const Operand& x, const Operand& y, const Window& window,
                       const std::optional<Kernel>& rest) {
  Reduction kernel = over_windows(y, window);
  const int pixel = load_image(kernel, x, window, identity_of(Reducer::max, y.dtype));
  return std::move(kernel).finish(Reducer::max, pixel, rest);
}

BoundedKernel depthwise(const Operand& x, const Operand& weight, const Operand& y,
                        const Window& window, const std::optional<Kernel>& rest) {
  Reduction kernel = over_windows(y, window);
  const int pixel = load_image(kernel, x, window, 0);
  Strides strides(window.size() + 1);
  strides.push_back(weight.layout.strides[0]);
  strides.insert(strides.end(), weight.layout.strides.begin() + 2, weight.layout.strides.end());
  const int terms = kernel.multiply(pixel, kernel.load(weight, strides));
  return std::move(kernel).finish(Reducer::sum, terms, rest);
}

bool is_depthwise(const Call& call) {
  return call.shape(1)[1] == 1 && call.shape(1)[0] == call.shape(0)[1];
}

void lower_depthwise(const Call& call, Lowering& lowering, const Compile& compile) {
  Order filters_last = row_major(call.shape(1).size());
  std::ranges::rotate(filters_last, filters_last.begin() + 1);
  const DType dtype = lowering.storage_dtype(call.output());
  emit_window(call, lowering.read(call.input(1), dtype, filters_last), lowering, compile);
}

void lower_max_pool(const Call& call, Lowering& lowering, const Compile& compile) {
  emit_window(call, {}, lowering, compile);
}

}  // namespace plait::gpu
