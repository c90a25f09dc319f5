#include "ops/elementwise/narrowing.hpp"

#include "core/tensor/narrow.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

using Specials = NarrowFormat::Specials;

constexpr int float32_mantissa_bits = 23;
constexpr int float32_bias = 127;

Tensor bits_of(const Tensor& x) { return bitcast(x, DType::int32); }

/// float8_e8m0fnu is the exponent of a float32.
Tensor exponent_codes(const Tensor& x, const NarrowOptions& options) {
  using enum NarrowOptions::Rounding;
  constexpr int unit = 1 << float32_mantissa_bits;
  constexpr int nan_code = 255;
  const Tensor magnitude = abs(x);
  const int nudge = options.rounding == up ? unit - 1 : unit / 2;
  const Tensor codes =
      (bits_of(minimum(magnitude, 0x1.8p127)) + (options.rounding == down ? 0 : nudge)) >>
      float32_mantissa_bits;
  const Tensor fitted = where(magnitude <= 0x1p-127, 0, minimum(codes, nan_code - 1));
  const Tensor beyond = logical_or(logical_or(x <= 0, isinf(x)), codes == nan_code);
  return where(options.saturate ? isnan(x) : logical_or(isnan(x), beyond), nan_code, fitted);
}

Tensor float_codes(const Tensor& x, const NarrowFormat& format, bool saturate) {
  const int digits = format.mantissa_bits();
  const int top = static_cast<int>(format.largest_code());
  const int sign = 1 << (format.bits - 1);
  const int least_exponent = float32_bias + 1 - format.bias;
  const Tensor magnitude = minimum(abs(x), 2 * format.decode(top));
  const Tensor exponent = maximum(bits_of(magnitude) >> float32_mantissa_bits, least_exponent);
  const Tensor steps_in_one =
      bitcast(((2 * float32_bias) + digits - exponent) << float32_mantissa_bits, DType::float32);
  // A mantissa that rounds up to the next power of two carries into the exponent.
  Tensor codes = astype(round(magnitude * steps_in_one), DType::int32) +
                 ((exponent - least_exponent) << digits);
  // The code after the largest finite one is infinity if the format has it, and NaN otherwise.
  codes = minimum(codes, saturate || format.specials == Specials::none ? top : top + 1);
  const bool nan_is_on_top =
      format.specials == Specials::ieee || format.specials == Specials::nan_at_top;
  codes = where(isnan(x), nan_is_on_top ? sign - 1 : sign, codes);

  Tensor negative = bits_of(x) < 0;
  if (format.specials == Specials::nan_at_minus_zero) negative = logical_and(negative, codes != 0);
  return where(negative, bitwise_or(codes, sign), codes);
}

/// ONNX does not define the result for a float that is out of range. It is zero here, as in
/// ml_dtypes.
Tensor integer_codes(const Tensor& x, const NarrowFormat& format) {
  const int top = static_cast<int>(format.largest_code());
  const int lowest = format.is_signed ? -top - 1 : 0;
  const Tensor fitted =
      is_floating(x.dtype()) ? where(logical_and(x > lowest - 1, x < top + 1), x, 0) : x;
  return bitwise_and(astype(fitted, DType::int32), (1 << format.bits) - 1);
}

Tensor codes_of(const Call& call) {
  const Tensor& x = call.input(0);
  const NarrowFormat& format = format_of(call.output().dtype());
  const NarrowOptions options{call.attr<bool>("saturate"),
                              call.attr<NarrowOptions::Rounding>("rounding")};
  if (format.exponent_bits == 0) return integer_codes(x, format);
  const Tensor real = astype(x, DType::float32);
  return format.is_signed ? float_codes(real, format, options.saturate)
                          : exponent_codes(real, options);
}

/// (x; dtype, saturate, rounding)
const Op narrow_op{
    .name = "narrow",
    .dtype = dtype_attribute,
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          return bitcast(astype(codes_of(call), DType::uint8), call.output().dtype());
        },
};

const Op unpack_op{
    .name = "unpack",
    .dtype = [](const Call& call) { return unpacked_dtype(call.input(0).dtype()); },
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          std::vector<double> numbers(256);
          for (unsigned code = 0; code < numbers.size(); ++code)
            numbers[code] = format_of(x.dtype()).decode(code);
          const Tensor table =
              tensor(numbers, {std::ssize(numbers)}, {call.output().dtype(), home_of(x)});
          return take(table, astype(bitcast(x, DType::uint8), DType::int32));
        },
    .operands = Operands::anything,
};

}  // namespace

Tensor narrowed(const Tensor& x, DType dtype, const NarrowOptions& options) {
  return apply(narrow_op, {unpacked(x)},
               {{"dtype", dtype}, {"saturate", options.saturate}, {"rounding", options.rounding}});
}

Tensor unpacked(const Tensor& x) { return is_narrow(x.dtype()) ? apply(unpack_op, {x}) : x; }

}  // namespace plait
