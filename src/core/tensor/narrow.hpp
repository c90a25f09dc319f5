// Narrow dtypes: those of 8 bits or fewer that are for storage only. Each element is a code in the
// low bits of a byte, as in NumPy's ml_dtypes.
#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait {

struct NarrowFormat {
  /// Which codes of a float format are NaN or infinite.
  enum class Specials : std::uint8_t {
    none,
    /// The largest magnitude is NaN.
    nan_at_top,
    /// The code of minus zero is NaN.
    nan_at_minus_zero,
    /// The largest exponent is for infinity and NaN.
    ieee,
  };

  int bits = 8;
  bool is_signed = true;
  /// This and the fields below apply to floats only.
  int exponent_bits = 0;
  int bias = 0;
  Specials specials = Specials::none;

  [[nodiscard]] int mantissa_bits() const { return bits - exponent_bits - (is_signed ? 1 : 0); }
  [[nodiscard]] double decode(unsigned code) const;
  /// The code of the largest finite number.
  [[nodiscard]] unsigned largest_code() const;
};

const NarrowFormat& format_of(DType narrow);
/// The code of `number`. Throws unless `narrow` represents it exactly.
std::uint8_t exact_code(double number, DType narrow);

/// Throws for a narrow dtype.
void require_numbers(DType dtype);

}  // namespace plait
