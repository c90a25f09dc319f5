#pragma once

#include <bit>
#include <cstdint>

namespace plait {

inline float float16_to_float(std::uint16_t bits) {
  const std::uint32_t magnitude = (bits & 0x7FFFU) << 13U;
  // Multiplying corrects the exponent's bias, and normalises subnormals on the way.
  const float result = magnitude >= 0x0F800000U ? std::bit_cast<float>(magnitude | 0x7F800000U)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -result : result;
}

}  // namespace plait
