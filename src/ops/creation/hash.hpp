// SplitMix64 (Steele, Lea and Flood), which gives both the stream of keys and the elements that are
// drawn from each key.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

namespace plait {

/// 2⁶⁴ divided by the golden ratio.
inline constexpr std::uint64_t golden_step = 0x9e3779b97f4a7c15;

/// `Bits` is uint64, or a tensor of uint64.
template <class Bits>
constexpr Bits mix(Bits bits) {
  bits = (bits ^ (bits >> 30U)) * std::uint64_t{0xbf58476d1ce4e5b9};
  bits = (bits ^ (bits >> 27U)) * std::uint64_t{0x94d049bb133111eb};
  return bits ^ (bits >> 31U);
}

/// The elements of `key` from position `first` on: any uint64, or floats in [0, 1). Each uses as
/// many bits of its hash as T represents exactly.
template <class T>
inline void fill_with_hashes(std::uint64_t key, std::int64_t first, T* values, std::int64_t count) {
  constexpr int bits = std::numeric_limits<T>::digits;
  std::uint64_t counter = key + (first * golden_step);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::uint64_t whole = mix(counter += golden_step) >> (64 - bits);
    if constexpr (std::is_integral_v<T>) {
      values[i] = whole;
    } else {
      using Signed = std::conditional_t < bits<32, std::int32_t, std::int64_t>;
      values[i] = static_cast<T>(static_cast<Signed>(whole)) / (std::uint64_t{1} << bits);
    }
  }
}

}  // namespace plait
