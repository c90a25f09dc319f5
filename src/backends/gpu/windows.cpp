#include "backends/gpu/windows.hpp"

#include <numeric>

#include "ops/records.hpp"

namespace plait::gpu {
namespace {

using Kind = Instruction::Kind;

template <class T>
int append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

template <class T>
std::vector<T> in_order(const std::vector<T>& values, const Order& order) {
  std::vector<T> ordered;
  for (const int axis : order) ordered.push_back(values[axis]);
  return ordered;
}

/// A reduction over the axes [batch, outputs..., channels | taps...].
class WindowKernel {
 public:
  WindowKernel(const Operand& y, const Window& window)
      : y_(y), window_(window), channel_axis_(window.size() + 1) {
    kernel_.schedule = Kernel::Schedule::columns;
    kernel_.extent = in_order(y.shape, channels_last(y.shape.size()));
    kernel_.kept_axes = y.shape.size();
    for (const WindowAxis& axis : window) kernel_.extent.push_back(axis.size);
  }

  int load_image(const Operand& x, Scalar padding) {
    const int id = static_cast<int>(kernel_.accesses.size());
    Access access{x.buffer, x.dtype, x.layout.offset, no_strides()};
    access.strides[0] = x.layout.strides[0];
    access.strides[channel_axis_] = x.layout.strides[1];
    for (std::size_t i = 0; i < window_.size(); ++i) {
      const WindowAxis& axis = window_[i];
      const std::int64_t stride = x.layout.strides[2 + i];
      Bound bound{id, no_strides(), -axis.before, axis.input};
      bound.steps[1 + i] = axis.stride;
      bound.steps[tap_axis(i)] = axis.dilation;
      access.strides[1 + i] = axis.stride * stride;
      access.strides[tap_axis(i)] = axis.dilation * stride;
      access.offset -= axis.before * stride;
      kernel_.bounds.push_back(std::move(bound));
    }
    return load(std::move(access), padding);
  }

  int load_weight(const Operand& weight) {
    Access access{weight.buffer, weight.dtype, weight.layout.offset, no_strides()};
    access.strides[channel_axis_] = weight.layout.strides[0];
    for (std::size_t i = 0; i < window_.size(); ++i) {
      access.strides[tap_axis(i)] = weight.layout.strides[2 + i];
    }
    return load(std::move(access), 0);
  }

  int multiply(int a, int b) {
    return append(kernel_.code, {.kind = Kind::scalar,
                                 .dtype = y_.dtype,
                                 .op = &multiply_op,
                                 .operands = {a, b, -1},
                                 .varies = true});
  }

  BoundedKernel reduce(Reducer reducer, int terms, const std::optional<Kernel>& rest) {
    const int total = append(kernel_.code, {.kind = Kind::reduce,
                                            .dtype = y_.dtype,
                                            .op = &combiner_of(reducer),
                                            .operands = {terms, -1, -1},
                                            .value = identity_of(reducer, y_.dtype)});
    if (rest) {
      continue_with(*rest, total);
    } else {
      const int access = add_pixelwise({y_.buffer, y_.dtype, y_.layout.offset, {y_.shape[1], 1}});
      append(
          kernel_.code,
          {.kind = Kind::store, .dtype = y_.dtype, .operands = {total, -1, -1}, .access = access});
    }
    return std::move(kernel_);
  }

 private:
  [[nodiscard]] std::size_t tap_axis(std::size_t i) const { return channel_axis_ + 1 + i; }
  [[nodiscard]] Strides no_strides() const { return Strides(kernel_.extent.size()); }

  int load(Access access, Scalar padding) {
    return append(kernel_.code, {.kind = Kind::load,
                                 .dtype = y_.dtype,
                                 .access = append(kernel_.accesses, std::move(access)),
                                 .value = padding,
                                 .varies = true});
  }

  /// Adds an access whose strides are those of [pixels, channels].
  int add_pixelwise(Access access) {
    Strides strides = no_strides();
    strides[channel_axis_] = access.strides[1];
    std::int64_t step = access.strides[0];
    for (std::size_t axis = channel_axis_; axis-- > 0; step *= kernel_.extent[axis]) {
      strides[axis] = step;
    }
    access.strides = std::move(strides);
    return append(kernel_.accesses, std::move(access));
  }

  /// Where `rest` would load y, it takes the register `total`.
  void continue_with(const Kernel& rest, int total) {
    const int first_access = static_cast<int>(kernel_.accesses.size());
    for (const Access& access : rest.accesses) add_pixelwise(access);
    std::vector<int> registers;
    for (Instruction instruction : rest.code) {
      if (instruction.kind == Kind::load && rest.accesses[instruction.access].buffer == y_.buffer) {
        registers.push_back(total);
        continue;
      }
      for (int& operand : instruction.operands) {
        if (operand >= 0) operand = registers[operand];
      }
      if (instruction.access >= 0) instruction.access += first_access;
      if (instruction.index.access >= 0) instruction.index.access += first_access;
      registers.push_back(append(kernel_.code, instruction));
    }
  }

  const Operand& y_;
  const Window& window_;
  std::size_t channel_axis_;
  BoundedKernel kernel_;
};

}  // namespace

BoundedKernel padded_copy(const Operand& from, const Operand& to, const Shape& before) {
  const Order order = order_of(to.shape, to.layout.strides);
  const std::int64_t shift = std::inner_product(before.begin(), before.end(),
                                                from.layout.strides.begin(), std::int64_t{0});
  BoundedKernel kernel{{
      .extent = in_order(to.shape, order),
      .kept_axes = order.size(),
      .accesses = {{from.buffer, from.dtype, from.layout.offset - shift,
                    in_order(from.layout.strides, order)},
                   {to.buffer, to.dtype, to.layout.offset, in_order(to.layout.strides, order)}},
      .code = {{.kind = Kind::load, .dtype = to.dtype, .access = 0},
               {.kind = Kind::store, .dtype = to.dtype, .operands = {0, -1, -1}, .access = 1}},
  }};
  for (std::size_t i = 0; i < order.size(); ++i) {
    const int axis = order[i];
    if (from.shape[axis] == to.shape[axis]) continue;
    Strides steps(order.size());
    steps[i] = 1;
    kernel.bounds.push_back({0, std::move(steps), -before[axis], from.shape[axis]});
  }
  return kernel;
}

BoundedKernel max_pool(const Operand& x, const Operand& y, const Window& window,
                       const std::optional<Kernel>& rest) {
  WindowKernel kernel(y, window);
  return kernel.reduce(Reducer::max, kernel.load_image(x, identity_of(Reducer::max, y.dtype)),
                       rest);
}

BoundedKernel depthwise(const Operand& x, const Operand& weight, const Operand& y,
                        const Window& window, const std::optional<Kernel>& rest) {
  WindowKernel kernel(y, window);
  const int pixel = kernel.load_image(x, 0);
  return kernel.reduce(Reducer::sum, kernel.multiply(pixel, kernel.load_weight(weight)), rest);
}

}  // namespace plait::gpu
