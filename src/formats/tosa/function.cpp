#include "formats/tosa/function.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "core/support/mlir.hpp"
#include "core/support/names.hpp"
#include "ops/support.hpp"

namespace plait::tosa {
namespace {

/// The longest list of operands at TOSA's level 8K.
constexpr std::size_t most_parts = 64;
/// The highest rank at that level. MLIR 22 applies the limit to lists of sizes too, so a pad can
/// have only half as many axes.
constexpr int highest_rank = 6;

Shape identity_order(std::size_t rank) { return axes_between(0, static_cast<std::int64_t>(rank)); }

Operand as_operand(const TosaValue& x) {
  return {x.name, mlir::type_of({x.dtype, x.stored_shape})};
}

/// A transpose, simplified by dropping axes of size 1 and merging axes that stay adjacent.
struct Transposition {
  Shape shape;
  Shape moves;
};

Transposition simplest(const Shape& shape, const Shape& moves) {
  struct Run {
    std::int64_t first;
    std::int64_t last;
    std::int64_t size;
  };
  std::vector<Run> runs;
  for (const std::int64_t axis : moves) {
    if (shape[axis] == 1) continue;
    const bool follows =
        !runs.empty() && runs.back().last < axis &&
        element_count({shape.begin() + runs.back().last + 1, shape.begin() + axis}) == 1;
    if (!follows) runs.push_back({axis, axis, 1});
    runs.back().last = axis;
    runs.back().size *= shape[axis];
  }
  Transposition result{Shape(runs.size()), {}};
  for (const Run& run : runs) {
    const auto is_before = [&](const Run& other) { return other.first < run.first; };
    result.moves.push_back(std::ranges::count_if(runs, is_before));
    result.shape[result.moves.back()] = run.size;
  }
  return result;
}

/// The cheapest common axis order for these values: that of the largest one that is not a constant.
Shape leading_order(const Values& values) {
  return std::ranges::max(
             values, {},
             [](const TosaValue& x) { return x.constant.defined() ? 0 : element_count(x.shape); })
      .order;
}

std::string in_hexadecimal(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string text(2 * bytes.size(), '0');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<unsigned char>(bytes[i]);
    text[2 * i] = digits[byte / digits.size()];
    text[(2 * i) + 1] = digits[byte % digits.size()];
  }
  return text;
}

/// Clamps to the working dtype, so that an extreme value, such as a maximum's initial value, stays
/// extreme.
template <class Narrow>
Tensor saturated(const Tensor& x) {
  using Limits = std::numeric_limits<Narrow>;
  const Tensor near = clip(x, is_unsigned(x.dtype()) ? 0 : Limits::lowest(), Limits::max());
  return where(isinf(x), x, near);
}

}  // namespace

DType working_dtype(DType dtype) {
  if (dtype == DType::bool_) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int32;
}

DType interface_dtype(DType dtype) {
  if (!is_integer(dtype)) return dtype == DType::float64 ? DType::float32 : dtype;
  if (bit_width(dtype) > 16) return DType::int32;
  return bit_width(dtype) == 8 ? DType::int8 : DType::int16;
}

std::int64_t TosaValue::place_of(std::int64_t axis) const {
  return std::ranges::find(order, axis) - order.begin();
}

TosaValue constant(const Tensor& x) {
  if (const std::optional<Scalar> number = uniform_value(x); number && x.size() > 1) {
    TosaValue one = constant(*number, x.dtype());
    return {x.shape(), one.dtype, identity_order(x.ndim()),
            {},        {},        broadcast_to(one.constant, x.shape())};
  }
  Tensor near = x;
  if (x.dtype() == DType::float64) near = saturated<float>(x);
  if (x.dtype() == DType::int64 || x.dtype() == DType::uint64) near = saturated<std::int32_t>(x);
  const DType dtype = working_dtype(x.dtype());
  return {x.shape(), dtype, identity_order(x.ndim()), {}, {}, astype(near, dtype)};
}

TosaValue constant(Scalar x, DType dtype) { return constant(scalar_tensor(x, dtype)); }

TosaValue permute(TosaValue x, const Shape& axes) {
  if (x.constant.defined()) return constant(permute_dims(x.constant, axes));
  x.shape = arranged(x.shape, axes);
  for (std::int64_t& axis : x.order) axis = std::ranges::find(axes, axis) - axes.begin();
  return x;
}

Shape arranged(const Shape& values, const Shape& order) {
  Shape result;
  for (const std::int64_t i : order) result.push_back(values[i]);
  return result;
}

std::string array_of(const Shape& values, std::string_view type) {
  return fmt::format("array<{}: {}>", type, fmt::join(values, ", "));
}

std::string Function::define(std::string_view text) {
  std::string name = fmt::format("%{}", count_++);
  const std::shared_ptr<const Origin>& origin = OriginScope::current();
  file_.write(as_bytes(fmt::format("    {} = {}{}\n", name, text,
                                   origin ? " loc(" + mlir::quoted(origin->name) + ")" : "")));
  return name;
}

TosaValue Function::call(std::string_view op, const std::vector<Operand>& operands,
                         TosaValue result, std::string_view attributes) {
  result.stored_shape = arranged(result.shape, result.order);
  const std::string names = join_strings(operands, std::mem_fn(&Operand::name));
  const std::string types = join_strings(operands, std::mem_fn(&Operand::type));
  const std::string text =
      fmt::format("\"tosa.{}\"({}){} : ({}) -> {}", op, names,
                  attributes.empty() ? "" : fmt::format(" <{{{}}}>", attributes), types,
                  as_operand(result).type);
  std::string& name = names_[text];
  if (name.empty()) name = define(text);
  result.name = name;
  return result;
}

Operand Function::stored(const Tensor& x) {
  const std::string type = mlir::type_of({x.dtype(), x.shape()});
  const std::optional<Scalar> number = uniform_value(x);
  // Versions of MLIR disagree on how bools lie in bytes.
  if (!number && x.dtype() == DType::bool_) {
    const TosaValue bools{x.shape(), x.dtype(), identity_order(x.ndim())};
    return as_operand(call("cast", {stored(astype(x, DType::int8))}, bools));
  }
  std::string bytes(byte_size(x.dtype(), number ? 1 : x.size()), '\0');
  (number ? scalar_tensor(*number, x.dtype()) : x).copy_to(bytes.data(), x.dtype());
  std::string& name = names_[type + bytes];
  if (name.empty()) {
    const std::string elements =
        number ? mlir::number(*number, x.dtype()) : "\"0x" + in_hexadecimal(bytes) + '"';
    name = define(fmt::format("\"tosa.const\"() <{{values = dense<{0}> : {1}}}> : () -> {1}",
                              elements, type));
  }
  return {name, type};
}

Operand Function::reshaped_operand(const TosaValue& x, const Shape& shape) {
  if (x.stored_shape == shape) return as_operand(x);
  return as_operand(call("reshape", {as_operand(x), sizes(shape)},
                         {shape, x.dtype, identity_order(shape.size())}));
}

TosaValue Function::arrange(const TosaValue& x, const Shape& order) {
  Transposition plain{arranged(x.shape, x.order), {}};
  for (const std::int64_t axis : order) plain.moves.push_back(x.place_of(axis));
  const Transposition simple = simplest(plain.shape, plain.moves);
  TosaValue y = x;
  if (simple.moves.size() > 1) {
    const auto& [shape, moves] = x.rank() > highest_rank ? simple : plain;
    y = call("transpose", {reshaped_operand(x, shape)}, {shape, x.dtype, moves},
             "perms = " + array_of(moves, "i32"));
  }
  return {x.shape, x.dtype, order, y.name, y.stored_shape};
}

Operand Function::operand(const TosaValue& x, const Shape& order) {
  if (x.constant.defined()) return stored(permute_dims(x.constant, order));
  return reshaped_operand(arrange(x, order), arranged(x.shape, order));
}

Operand Function::operand(const TosaValue& x) { return operand(x, identity_order(x.rank())); }

Operand Function::sizes(const Shape& list) {
  const std::string type = fmt::format("!tosa.shape<{}>", list.size());
  const std::string text = fmt::format(
      "\"tosa.const_shape\"() <{{values = dense<{}> : tensor<{}xindex>}}> : () -> {}",
      list.empty() ? "" : fmt::format("[{}]", fmt::join(list, ", ")), list.size(), type);
  std::string& name = names_[text];
  if (name.empty()) name = define(text);
  return {name, type};
}

Operand Function::element(Scalar x, DType dtype) {
  return stored(plait::reshape(scalar_tensor(x, dtype), {1}));
}

TosaValue Function::elementwise(std::string_view op, Values operands, std::optional<DType> dtype,
                                const std::vector<Operand>& extra_operands,
                                std::string_view attributes) {
  TosaValue result{{}, dtype.value_or(operands.back().dtype)};
  for (const TosaValue& x : operands) result.shape = broadcast_shapes(result.shape, x.shape);
  for (TosaValue& x : operands) {
    Shape shape = x.shape;
    shape.insert(shape.begin(), result.shape.size() - shape.size(), 1);
    x = reshape(x, shape);
  }
  result.order = leading_order(operands);
  std::vector<Operand> all;
  for (const TosaValue& x : operands) all.push_back(operand(x, result.order));
  std::ranges::copy(extra_operands, std::back_inserter(all));
  return call(op, all, result, attributes);
}

TosaValue Function::cast(const TosaValue& x, DType dtype) {
  return x.dtype == dtype ? x : elementwise("cast", {x}, dtype);
}

TosaValue Function::wrap(const TosaValue& x, DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) >= 32) return x;
  if (!is_unsigned(dtype)) return cast(cast(x, dtype), DType::int32);
  return elementwise("bitwise_and", {x, constant((1 << bit_width(dtype)) - 1, DType::int32)});
}

TosaValue Function::reshape(const TosaValue& x, const Shape& shape) {
  if (x.shape == shape) return x;
  if (x.constant.defined()) return constant(plait::reshape(x.constant, shape));
  // A reshape that only splits axes, or merges axes that are adjacent in memory, needs no
  // transpose.
  const std::optional<Strides> strides =
      reshape_strides(x.shape, dense_strides(x.shape, {x.order.begin(), x.order.end()}), shape);
  const Order order = strides ? order_of(shape, *strides) : row_major(shape.size());
  const TosaValue y = strides ? x : arrange(x, identity_order(x.rank()));
  return {shape, x.dtype, {order.begin(), order.end()}, y.name, y.stored_shape};
}

TosaValue Function::broadcast(TosaValue x, const Shape& shape) {
  if (x.constant.defined()) return constant(broadcast_to(x.constant, shape));
  Shape copies = x.shape;
  copies.insert(copies.begin(), shape.size() - copies.size(), 1);
  x = reshape(x, copies);
  if (x.shape == shape) return x;
  std::ranges::transform(shape, copies, copies.begin(), std::divides());
  return call("tile", {operand(x, x.order), sizes(arranged(copies, x.order))},
              {shape, x.dtype, x.order});
}

TosaValue Function::slice(const TosaValue& x, const Shape& starts, const Shape& shape) {
  if (x.shape == shape) return x;
  if (x.constant.defined()) {
    Shape stops = starts;
    std::ranges::transform(starts, shape, stops.begin(), std::plus());
    return constant(plait::slice(x.constant, starts, stops));
  }
  return call(
      "slice",
      {operand(x, x.order), sizes(arranged(starts, x.order)), sizes(arranged(shape, x.order))},
      {shape, x.dtype, x.order});
}

TosaValue Function::pad(TosaValue x, const Shape& before, const Shape& after, Scalar fill) {
  // Pads one axis at a time, viewing x as [outer, axis, inner]: see `highest_rank`.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Shape stored_shape = arranged(x.shape, x.order);
    const auto place = stored_shape.begin() + x.place_of(axis);
    Shape around{element_count({stored_shape.begin(), place}), *place,
                 element_count({place + 1, stored_shape.end()})};
    const Operand source = x.constant.defined()
                               ? stored(plait::reshape(permute_dims(x.constant, x.order), around))
                               : reshaped_operand(x, around);
    around[1] = x.shape[axis] += before[axis] + after[axis];
    const TosaValue y = call(
        "pad", {source, sizes({0, 0, before[axis], after[axis], 0, 0}), element(fill, x.dtype)},
        {around, x.dtype, {0, 1, 2}});
    x = {x.shape, x.dtype, x.order, y.name, y.stored_shape};
  }
  return x;
}

TosaValue Function::concat(Values parts, int axis) {
  std::erase_if(parts, [&](const TosaValue& x) { return x.shape[axis] == 0; });
  if (parts.size() == 1) return parts.front();
  if (parts.size() > most_parts) {
    const auto middle = parts.begin() + (std::ssize(parts) / 2);
    return concat({concat({parts.begin(), middle}, axis), concat({middle, parts.end()}, axis)},
                  axis);
  }
  TosaValue result{parts.front().shape, parts.front().dtype, leading_order(parts)};
  result.shape[axis] = 0;
  std::vector<Operand> operands;
  for (const TosaValue& x : parts) {
    operands.push_back(operand(x, result.order));
    result.shape[axis] += x.shape[axis];
  }
  return call("concat", operands, result, fmt::format("axis = {} : i32", result.place_of(axis)));
}

}  // namespace plait::tosa
