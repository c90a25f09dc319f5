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
  std::optional<Operand> x = around_axis(found, order, call.axis());
  if (!x) x = around_axis(lowering.read(call.input(0), input, order), order, call.axis());
  return {x.value(),
          around_axis(lowering.write(call.output(), result, order), order, call.axis()).value()};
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
