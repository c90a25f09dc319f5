#include "backends/cpu/simd/bfloat16.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/bfloat16.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<decltype(d)> d_word;
constexpr hn::Rebind<std::uint16_t, decltype(d)> d_half;
constexpr int half_bits = 16;

/// Rounds to bfloat16, in the low half of each word. Highway's own conversion truncates.
HWY_INLINE auto rounded(Vector x) {
  constexpr std::uint32_t quiet = 0x40;
  constexpr std::uint32_t just_below_half = 0x7FFF;
  const auto bits = hn::BitCast(d_word, x);
  const auto high = hn::ShiftRight<half_bits>(bits);
  const auto push = hn::Add(hn::And(high, hn::Set(d_word, 1)), hn::Set(d_word, just_below_half));
  return hn::IfThenElse(hn::RebindMask(d_word, hn::Eq(x, x)),
                        hn::ShiftRight<half_bits>(hn::Add(bits, push)),
                        hn::Or(high, hn::Set(d_word, quiet)));
}

HWY_FLATTEN void narrow_all(const float* source, std::uint16_t* destination, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes)
    hn::StoreU(hn::TruncateTo(d_half, rounded(hn::LoadU(d, source + at))), d_half,
               destination + at);
  if (at == count) return;
  std::array<std::uint16_t, lanes> last;
  hn::StoreU(hn::TruncateTo(d_half, rounded(load_some(source + at, count - at))), d_half,
             last.data());
  std::copy_n(last.begin(), count - at, destination + at);
}

HWY_FLATTEN void widen_all(const std::uint16_t* source, float* destination, std::int64_t count) {
  const auto load = [](const std::uint16_t* elements) HWY_ATTR {
    return hn::BitCast(
        d, hn::ShiftLeft<half_bits>(hn::PromoteTo(d_word, hn::LoadU(d_half, elements))));
  };
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) hn::StoreU(load(source + at), d, destination + at);
  if (at == count) return;
  std::array<std::uint16_t, lanes> last{};
  std::copy_n(source + at, count - at, last.begin());
  store_some(load(last.data()), destination + at, count - at);
}

HWY_FLATTEN void narrow_quickly(const float* source, float* pairs, std::int64_t words) {
  std::int64_t at = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  for (; at + lanes <= words; at += lanes) {
    const Vector first = hn::LoadU(d, source + (2 * at));
    const Vector second = hn::LoadU(d, source + (2 * at) + lanes);
    Vector both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
    hn::StoreU(both, d, pairs + at);
  }
#endif
  narrow_all(source + (2 * at), reinterpret_cast<std::uint16_t*>(pairs + at), 2 * (words - at));
}

HWY_FLATTEN void pair_all(const float* low, const float* high, float* pairs, std::int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const auto above = hn::ShiftLeft<half_bits>(rounded(part.load(high)));
    part.store(hn::BitCast(d, hn::Or(above, rounded(part.load(low)))), pairs);
  });
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(narrow_all);
HWY_EXPORT(widen_all);
HWY_EXPORT(narrow_quickly);
HWY_EXPORT(pair_all);

void narrow(const float* source, std::uint16_t* destination, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_all)(source, destination, count);
}
void widen(const std::uint16_t* source, float* destination, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen_all)(source, destination, count);
}
void make_pairs(const float* source, float* pairs, std::int64_t words) {
  HWY_DYNAMIC_DISPATCH(narrow_quickly)(source, pairs, words);
}
void pair_up(const float* low, const float* high, float* pairs, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(pair_all)(low, high, pairs, count);
}

}  // namespace plait::cpu::simd
#endif
