#include "backends/lines.hpp"

#include <algorithm>

#include "ops/support.hpp"

namespace plait {
namespace {

/// Empty if the axes before or after `axis` in `order` cannot be merged.
std::optional<Operand> around_axis(Operand x, const Order& order, int axis) {
  const Shape shape = arranged_by(x.shape, order);
  const AroundAxis around(shape, static_cast<int>(std::ranges::find(order, axis) - order.begin()));
  x.shape = {around.outer, around.length, around.inner};
  const std::optional<Strides> strides =
      reshape_strides(shape, arranged_by(x.layout.strides, order), x.shape);
  if (!strides) return std::nullopt;
  x.layout.strides = *strides;
  return x;
}

}  // namespace

Lines lines_in_place(const Call& call, Lowering& lowering, DType input, DType result) {
  const Operand found = lowering.read(call.input(0), input);
  const Order order = order_of(found.shape, found.layout.strides);
  const auto dense = [&](const Tensor& x) {
    return around_axis(lowering.read(x, input, order), order, call.axis()).value();
  };
  const Operand factors = call.inputs().size() > 1 ? dense(call.input(1)) : Operand();
  const std::optional<Operand> in_place = around_axis(found, order, call.axis());
  const Operand x = in_place && !factors.defined() ? *in_place : dense(call.input(0));
  const Operand y = lowering.write(call.output(), result, order);
  return {x, around_axis(y, order, call.axis()).value(), factors};
}

Lines lines_as_rows(const Call& call, Lowering& lowering) {
  const DType dtype = lowering.storage_dtype(call.input(0));
  const Operand found = lowering.read(call.input(0), dtype);
  Order order = order_of(found.shape, found.layout.strides);
  std::erase(order, call.axis());
  order.push_back(call.axis());
  const Operand x = lowering.read(call.input(0), dtype, order);
  const Operand y = lowering.write(call.output(), DType::int64, order);
  return {around_axis(x, order, call.axis()).value(), around_axis(y, order, call.axis()).value()};
}

}  // namespace plait
