// The scalar table: ops on the bits of integers and bools.
#include "ops/eager_fusion.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

constexpr Op bits_row(std::string_view name, auto lambda, std::string_view expression) {
  Op op = ring_row(name, [](auto, auto) { return 0; }, expression, nullptr);
  op.scalar.real = nullptr;
  op.scalar.integer = function_of<std::int64_t>(lambda);
  op.scalar.natural = function_of<std::uint64_t>(lambda);
  return op;
}

const Op and_op = bits_row("bitwise_and", [](auto a, auto b) { return a & b; }, "{a} & {b}");
const Op or_op = bits_row("bitwise_or", [](auto a, auto b) { return a | b; }, "{a} | {b}");
const Op xor_op = bits_row("bitwise_xor", [](auto a, auto b) { return a ^ b; }, "{a} ^ {b}");
// The shift distance must be less than the bit width.
const Op left_op = bits_row(
    "bitwise_left_shift", [](auto a, auto b) { return static_cast<std::uint64_t>(a) << b; },
    "{a} << {b}");
const Op right_op =
    bits_row("bitwise_right_shift", [](auto a, auto b) { return a >> b; }, "{a} >> {b}");

DType bits_dtype(const Op& op, const TensorLike& a, const TensorLike& b) {
  const DType dtype = common_dtype(a, b);
  const bool shifts = &op == &left_op || &op == &right_op;
  if (is_floating(dtype) || (shifts && dtype == DType::bool_))
    fail("{}: it works on integers, not on {}", op.name, to_string(dtype));
  return dtype;
}

Tensor on_bits(const Op& op, const TensorLike& a, const TensorLike& b) {
  const DType dtype = bits_dtype(op, a, b);
  return apply(op, {as_tensor(a, dtype), as_tensor(b, dtype)});
}

/// Processors disagree on shift distances outside the bit width. Here such a distance shifts all
/// bits out, as in NumPy.
template <const Op& Shift>
Tensor shift_any_distance(const Call& call) {
  const Tensor& distance = call.input(1);
  const int widest = bit_width(distance.dtype()) - 1;
  const Tensor fits = logical_and(distance >= 0, distance <= widest);
  const Tensor shifted = on_bits(Shift, call.input(0), where(fits, distance, widest));
  return &Shift == &right_op && !is_unsigned(distance.dtype()) ? shifted : where(fits, shifted, 0);
}

template <const Op& Shift>
Tensor shift(const TensorLike& a, const TensorLike& b) {
  const DType dtype = bits_dtype(Shift, a, b);
  const Tensor distance = as_tensor(b, dtype);
  if (const auto known = uniform_value(distance);
      known && known->as<std::uint64_t>() < bit_width(dtype))
    return on_bits(Shift, a, distance);
  return fused_map(shift_any_distance<Shift>, {as_tensor(a, dtype), distance}, {}, dtype);
}

}  // namespace

Tensor bitwise_and(const TensorLike& a, const TensorLike& b) { return on_bits(and_op, a, b); }
Tensor bitwise_or(const TensorLike& a, const TensorLike& b) { return on_bits(or_op, a, b); }
Tensor bitwise_xor(const TensorLike& a, const TensorLike& b) { return on_bits(xor_op, a, b); }
Tensor bitwise_invert(const Tensor& x) {
  return x.dtype() == DType::bool_ ? logical_not(x) : bitwise_xor(x, -1);
}
Tensor bitwise_left_shift(const TensorLike& a, const TensorLike& b) { return shift<left_op>(a, b); }
Tensor bitwise_right_shift(const TensorLike& a, const TensorLike& b) {
  return shift<right_op>(a, b);
}

}  // namespace plait
