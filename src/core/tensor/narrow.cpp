#include "core/tensor/narrow.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "core/support/fail.hpp"

namespace plait {
namespace {

using enum NarrowFormat::Specials;

/// In the order of DType.
constexpr std::array<NarrowFormat, 12> formats{{
    {.bits = 4},
    {.bits = 4, .is_signed = false},
    {.bits = 2},
    {.bits = 2, .is_signed = false},
    {.exponent_bits = 4, .bias = 7, .specials = nan_at_top},
    {.exponent_bits = 4, .bias = 8, .specials = nan_at_minus_zero},
    {.exponent_bits = 5, .bias = 15, .specials = ieee},
    {.exponent_bits = 5, .bias = 16, .specials = nan_at_minus_zero},
    {.is_signed = false, .exponent_bits = 8, .bias = 127, .specials = nan_at_top},
    {.bits = 6, .exponent_bits = 2, .bias = 1},
    {.bits = 6, .exponent_bits = 3, .bias = 3},
    {.bits = 4, .exponent_bits = 2, .bias = 1},
}};

}  // namespace

unsigned NarrowFormat::largest_code() const {
  const unsigned top = (1U << (is_signed ? bits - 1 : bits)) - 1;
  if (specials == ieee) return top - (1U << mantissa_bits());
  return specials == nan_at_top ? top - 1 : top;
}

double NarrowFormat::decode(unsigned code) const {
  using Limits = std::numeric_limits<double>;
  const unsigned span = 1U << (is_signed ? bits - 1 : bits);
  const unsigned magnitude = code % span;
  const bool negative = is_signed && (code & span) != 0;
  if (exponent_bits == 0) return negative ? -static_cast<double>(span - magnitude) : magnitude;
  if (specials == nan_at_minus_zero && negative && magnitude == 0) return Limits::quiet_NaN();

  const unsigned one = 1U << mantissa_bits();
  const auto exponent = static_cast<int>(magnitude / one);
  // A format with no mantissa has no zero either.
  const bool subnormal = exponent == 0 && one > 1;
  double value = std::ldexp((magnitude % one) + (subnormal ? 0 : one),
                            (subnormal ? 1 : exponent) - bias - mantissa_bits());
  if (magnitude > largest_code()) {
    value = specials == ieee && magnitude % one == 0 ? Limits::infinity() : Limits::quiet_NaN();
  }
  return negative ? -value : value;
}

const NarrowFormat& format_of(DType narrow) {
  return formats.at(static_cast<std::size_t>(narrow) - static_cast<std::size_t>(DType::int4));
}

std::uint8_t exact_code(double number, DType narrow) {
  const NarrowFormat& format = format_of(narrow);
  for (unsigned code = 0; code < 1U << format.bits; ++code) {
    if (format.decode(code) == number) return code;
  }
  fail("{} does not hold the number {}; round it with astype()", to_string(narrow), number);
}

DType unpacked_dtype(DType dtype) {
  if (!is_narrow(dtype)) return dtype;
  if (format_of(dtype).exponent_bits > 0) return DType::float32;
  return format_of(dtype).is_signed ? DType::int8 : DType::uint8;
}

void require_numbers(DType dtype) {
  if (!is_narrow(dtype)) return;
  fail("{} only stores numbers; convert it with astype() or dequantize()", to_string(dtype));
}

}  // namespace plait
