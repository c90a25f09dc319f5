#include "backends/gpu/windows.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/reduction.hpp"
#include "ops/support.hpp"

namespace plait::gpu {
namespace {

using Kind = Instruction::Kind;

/// A reduction over the axes of the dense `y`, in the order in which they lie, and then the taps.
class WindowReduction : public Reduction {
 public:
  WindowReduction(const Operand& y, const Window& window, Order order)
      : Reduction(join_shapes({arranged_by(y.shape, order), per_axis(window, &WindowAxis::size)}),
                  y, arranged_by(y.layout.strides, order)),
        window_(window),
        order_(std::move(order)) {}

  /// For a load that moves by `along_y` along the axes of y, and by `along_taps`.
  [[nodiscard]] Strides strides(const Strides& along_y, const Strides& along_taps) const {
    return join_shapes({arranged_by(along_y, order_), along_taps});
  }

  int load_image(Operand x, Scalar padding) {
    Strides along_y = x.layout.strides;
    Strides along_taps;
    std::vector<Bound> bounds;
    for (std::size_t i = 0; i < window_.size(); ++i) {
      const WindowAxis& axis = window_[i];
      Strides by_output(order_.size());
      Strides by_tap(window_.size());
      by_output[2 + i] = axis.stride;
      by_tap[i] = axis.dilation;
      bounds.push_back({0, strides(by_output, by_tap), -axis.before, axis.input});
      x.layout.offset -= axis.before * along_y[2 + i];
      along_taps.push_back(axis.dilation * along_y[2 + i]);
      along_y[2 + i] *= axis.stride;
    }
    return load(x, strides(along_y, along_taps), bounds, padding);
  }

 private:
  Window window_;
  Order order_;
};

/// `x` where it lies, if its channels are adjacent, and otherwise a copy in which they are.
Operand read_pixels(const Tensor& x, DType dtype, Lowering& lowering) {
  const Operand found = lowering.is_fixed(x) ? Operand() : lowering.read(x);
  return found.defined() && found.dtype == dtype && found.layout.strides[1] == 1
             ? found
             : lowering.read(x, dtype, channels_last(x.ndim()));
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

BoundedKernel pool(const Operand& x, const Operand& y, const Order& order, const Window& window,
                   Reducer reducer, const std::optional<Kernel>& rest) {
  WindowReduction kernel(y, window, order);
  int term = kernel.load_image(x, identity_of(reducer, y.dtype));
  if (reducer == Reducer::sum) {
    const auto taps = static_cast<double>(element_count(per_axis(window, &WindowAxis::size)));
    term = kernel.multiply(term, kernel.constant(1 / taps));
  }
  return std::move(kernel).finish(reducer, term, rest);
}

BoundedKernel depthwise(const Operand& x, const Operand& weight, const Operand& y,
                        const Window& window, const std::optional<Kernel>& rest) {
  WindowReduction kernel(y, window, channels_last(y.shape.size()));
  const int pixel = kernel.load_image(x, 0);
  const Strides& own = weight.layout.strides;
  Strides along_y(own.size());
  along_y[1] = own[0];
  const int terms = kernel.multiply(
      pixel, kernel.load(weight, kernel.strides(along_y, {own.begin() + 2, own.end()})));
  return std::move(kernel).finish(Reducer::sum, terms, rest);
}

void lower_depthwise(const Call& call, Lowering& lowering, const Compile& compile) {
  Order filters_last = row_major(call.shape(1).size());
  std::ranges::rotate(filters_last, filters_last.begin() + 1);
  const DType dtype = lowering.storage_dtype(call.output());
  const Operand weight = lowering.read(call.input(1), dtype, filters_last);
  const Operand x = read_pixels(call.input(0), dtype, lowering);
  const Operand y = lowering.write(call.output(), dtype, channels_last(x.shape.size()));
  lowering.emit(compile(depthwise(x, weight, y, window_of(call), lowering.take_rest())),
                {x, weight}, {y});
}

bool has_one_divisor(const Call& average) {
  return std::ranges::all_of(window_of(average), [&](const WindowAxis& axis) {
    const bool padded = average.attr<bool>("count_include_pad");
    return axis.taps(0, padded).count() == axis.size &&
           axis.taps(axis.output - 1, padded).count() == axis.size && axis.span() <= 2 * axis.input;
  });
}

void lower_pool(const Call& call, Lowering& lowering, const Compile& compile) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Operand x = lowering.read(call.input(0), dtype);
  const std::size_t rank = x.shape.size();
  const Order order = x.layout.strides[1] == 1 ? channels_last(rank) : row_major(rank);
  const Operand y = lowering.write(call.output(), dtype, order);
  const Reducer reducer = is_op(call.output(), max_pool_op) ? Reducer::max : Reducer::sum;
  lowering.emit(compile(pool(x, y, order, window_of(call), reducer, lowering.take_rest())), {x},
                {y});
}

bool is_tiny_product(const Call& call) {
  // In multiply-adds. A library's kernel reads the weights only once for all samples.
  constexpr std::int64_t most_work = 1 << 21;
  const Tensor& y = call.output();
  const Shape& x = call.shape(0);
  return call.attr<std::int64_t>("groups") == 1 && element_count(x) == x[0] * x[1] &&
         y.size() == y.shape(0) * y.shape(1) && call.input(1).size() == x[1] * y.shape(1) &&
         y.size() * x[1] <= most_work &&
         std::ranges::all_of(window_of(call),
                             [](const WindowAxis& axis) { return axis.before == 0; });
}

void lower_tiny_product(const Call& call, Lowering& lowering, const Compile& compile) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Order order = channels_last(call.shape(0).size());
  const Operand x = lowering.read(call.input(0), dtype, order);
  const Operand weight = lowering.read(call.input(1), dtype, order);
  const Operand y = lowering.write(call.output(), dtype, order);
  const std::int64_t depth = x.shape[1];
  Reduction kernel({y.shape[0], y.shape[1], depth}, y, {y.shape[1], 1}, Kernel::Schedule::rows);
  const int pixel = kernel.load(x, {depth, 0, 1});
  const int terms = kernel.multiply(pixel, kernel.load(weight, {0, depth, 1}));
  lowering.emit(compile(std::move(kernel).finish(Reducer::sum, terms, lowering.take_rest())),
                {x, weight}, {y});
}

}  // namespace plait::gpu
