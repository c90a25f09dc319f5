#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "formats/common/file.hpp"

namespace plait::tensorflow {

/// CRC-32C, rotated and offset as TensorFlow stores it in checkpoints and event files.
inline std::uint32_t masked_checksum(Bytes bytes) {
  static constexpr auto table = [] {
    constexpr std::uint32_t castagnoli = 0x82f63b78;
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t i = 0; std::uint32_t& bits : remainders) {
      bits = i++;
      for (int bit = 0; bit < 8; ++bit) bits = (bits >> 1U) ^ ((bits & 1U) * castagnoli);
    }
    return remainders;
  }();
  constexpr std::uint32_t offset = 0xa282ead8;
  std::uint32_t sum = ~0U;
  for (const std::byte byte : bytes)
    sum = table[(sum ^ std::to_integer<std::uint32_t>(byte)) & 0xffU] ^ (sum >> 8U);
  return std::rotr(~sum, 15) + offset;
}

}  // namespace plait::tensorflow
