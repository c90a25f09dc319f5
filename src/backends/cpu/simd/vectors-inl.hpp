// What all vector kernels share. Highway includes this once for each instruction set.
#if defined(PLAIT_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_VECTORS_INL
#undef PLAIT_VECTORS_INL
#else
#define PLAIT_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "backends/cpu/simd/finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> d;
inline constexpr hn::RebindToSigned<decltype(d)> d_int;
using Vector = hn::Vec<decltype(d)>;
inline constexpr std::int64_t lanes = hn::MaxLanes(d);
inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// Without an instruction for it, Highway neither rounds to the nearest nor keeps infinities.
inline constexpr bool has_float16 = HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR;

HWY_INLINE Vector all(float value) { return hn::Set(d, value); }

/// The first `count` elements, which are at most a vector's worth. The other lanes are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_some(D tag, const hn::TFromD<D>* source, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (count == hn::MaxLanes(tag)) return hn::LoadU(tag, source);
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> copy{};
  std::copy_n(source, count, copy.begin());
  return hn::LoadU(tag, copy.data());
#else
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, source);
#endif
}
HWY_INLINE Vector load_some(const float* source, std::int64_t count) {
  return load_some(d, source, count);
}

template <class D>
HWY_INLINE void store_some(D tag, hn::Vec<D> value, hn::TFromD<D>* destination,
                           std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (count == hn::MaxLanes(tag)) return hn::StoreU(value, tag, destination);
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> copy;
  hn::StoreU(value, tag, copy.data());
  std::copy_n(copy.begin(), count, destination);
#else
  hn::BlendedStore(value, hn::FirstN(tag, count), tag, destination);
#endif
}
HWY_INLINE void store_some(Vector value, float* destination, std::int64_t count) {
  store_some(d, value, destination, count);
}

/// A vector's worth of an array, or what is left at its end. They have one interface, so that a
/// loop's body and its tail are written once.
struct Whole {
  std::int64_t at;
  [[nodiscard]] HWY_INLINE Vector load(const float* array) const {
    return hn::LoadU(d, array + at);
  }
  HWY_INLINE void store(Vector value, float* array) const { hn::StoreU(value, d, array + at); }
  [[nodiscard]] static HWY_INLINE Vector padded(Vector value, float /*padding*/) { return value; }
};

struct Partial {
  std::int64_t at;
  std::int64_t count;
  [[nodiscard]] HWY_INLINE Vector load(const float* array) const {
    return load_some(array + at, count);
  }
  HWY_INLINE void store(Vector value, float* array) const { store_some(value, array + at, count); }
  /// `value`, with `padding` in the lanes beyond the end.
  [[nodiscard]] HWY_INLINE Vector padded(Vector value, float padding) const {
    return hn::IfThenElse(hn::FirstN(d, count), value, all(padding));
  }
};

/// A part of an array of bytes, as floats.
template <class Part>
HWY_INLINE Vector load_bytes(Part part, const std::uint8_t* array) {
  constexpr hn::Rebind<std::uint8_t, decltype(d)> bytes;
  if constexpr (std::is_same_v<Part, Whole>) {
    return hn::ConvertTo(d, hn::PromoteTo(d_int, hn::LoadU(bytes, array + part.at)));
  } else {
    return hn::ConvertTo(d, hn::PromoteTo(d_int, load_some(bytes, array + part.at, part.count)));
  }
}

/// Stores the lowest byte of each integer.
template <class Part>
HWY_INLINE void store_low_bytes(hn::Vec<decltype(d_int)> values, Part part, std::uint8_t* array) {
  constexpr hn::Rebind<std::uint8_t, decltype(d)> bytes;
  const auto low = hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), values));
  if constexpr (std::is_same_v<Part, Whole>) {
    hn::StoreU(low, bytes, array + part.at);
  } else {
    store_some(bytes, low, array + part.at, part.count);
  }
}

template <class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) body(Whole{at});
  if (at < count) body(Partial{at, count - at});
}

/// Calls `body` with 0 to Count - 1 as constants, so that arrays which it indexes stay in
/// registers.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(body);
    body(std::integral_constant<int, Count - 1>{});
  }
}

/// Given a NaN, x86's instructions return their second operand. NEON's return the number, and so
/// does Highway's emulation, even on x86.
inline constexpr bool second_operand_wins =
    HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR;

/// These keep a NaN in `x`.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
  if constexpr (second_operand_wins) return hn::Max(bound, x);
  return hn::IfThenElse(hn::Lt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V at_most(V x, V bound) {
  if constexpr (second_operand_wins) return hn::Min(bound, x);
  return hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

/// NaN wins on either side.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Eq(b, b), at_least(a, b), b);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Eq(b, b), at_most(a, b), b);
}

/// A part of the first row of sums, after `finish`.
template <class Part>
HWY_INLINE Vector finished(Vector sum, const Finish& finish, Part part) {
  if (finish.bias != nullptr) sum = hn::Add(sum, part.load(finish.bias));
  if (finish.residual != nullptr) sum = hn::Add(sum, part.load(finish.residual));
  return at_most(at_least(sum, all(finish.lowest)), all(finish.highest));
}

/// The gradient of a ReLU.
template <class V>
HWY_INLINE V where_positive(V x, V dy) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(hn::DFromV<V>())), dy);
}

HWY_INLINE float sum_of(Vector x) { return hn::GetLane(hn::SumOfLanes(d, x)); }

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
