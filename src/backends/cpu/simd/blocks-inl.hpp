// What the kernels on packed weights share. Highway includes this once for each instruction set.
#if defined(PLAIT_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_BLOCKS_INL
#undef PLAIT_BLOCKS_INL
#else
#define PLAIT_BLOCKS_INL
#endif

#include "backends/cpu/simd/blocks.hpp"
#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<decltype(d)> d_words;

HWY_INLINE Vector from_low_float16(hn::Vec<decltype(d_words)> words) {
  const auto halves = hn::TruncateTo(hn::Rebind<std::uint16_t, decltype(d)>(), words);
  return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(d)>(), halves));
}

HWY_INLINE Vector scales_of(const BlockPanel& p, std::int64_t block, std::int64_t column) {
  if (p.scales != nullptr) return hn::LoadU(d, p.scales + (block * p.width) + column);
  const auto words = hn::LoadU(d_words, p.half_scales + ((block >> 1) * p.width) + column);
  return from_low_float16(hn::ShiftRightSame(words, static_cast<int>(block & 1) * 16));
}

HWY_INLINE Vector zeros_of(const BlockPanel& p, std::int64_t block, std::int64_t column) {
  if (p.zeros != nullptr) return hn::LoadU(d, p.zeros + (block * p.width) + column);
  if (p.zero_codes == nullptr) return all(p.zero);
  const auto words = hn::LoadU(d_words, p.zero_codes + (block / 4 * p.width) + column);
  const auto codes =
      hn::And(hn::ShiftRightSame(words, static_cast<int>(block % 4 * 8)), hn::Set(d_words, 0xFF));
  return hn::ConvertTo(d, hn::BitCast(d_int, codes));
}

HWY_INLINE void prefetch_after(const std::uint32_t* words) {
  // A few cache lines more than arrive in the time of one trip to memory.
  constexpr std::int64_t bytes = 2048;
  __builtin_prefetch(reinterpret_cast<const std::byte*>(words) + bytes);
}

/// Calls `body` with each row and each vector of a tile.
template <int Rows, int Vectors>
HWY_INLINE void each_in_tile(const auto& body) {
  unrolled<Rows>([&](auto r) HWY_ATTR { unrolled<Vectors>([&](auto v) HWY_ATTR { body(r, v); }); });
}

/// Covers a panel with tiles of `Rows` rows. `tile` gets the first column and the number of
/// vectors.
template <int Rows>
HWY_INLINE void for_each_tile(const BlockPanel& p, const auto& tile) {
  // The sums and the totals take about half of the registers each.
  constexpr int most = Rows > 2 || lanes < 16 ? 2 : 4;
  std::int64_t column = 0;
  for (; column + (most * lanes) <= p.width; column += most * lanes)
    tile(column, std::integral_constant<int, most>());
  for (; column < p.width; column += lanes) tile(column, std::integral_constant<int, 1>());
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
