// The instructions that multiply vectors of words. Highway includes this once for each instruction
// set.
#if defined(PLAIT_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_PRODUCTS_INL
#undef PLAIT_PRODUCTS_INL
#else
#define PLAIT_PRODUCTS_INL
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// How two vectors of words are multiplied. Bytes have an instruction on most processors, and are
/// otherwise split into 16 bits, so that nothing saturates.
enum class Product : std::uint8_t { floats, pairs, bytes, split_bytes };
constexpr bool is_integer(Product kind) { return kind >= Product::bytes; }

/// NEON's instruction takes only signed bytes, so Product::bytes subtracts this from those of `a`.
inline constexpr std::int32_t subtracted_from_bytes = HWY_ARCH_X86 ? 0 : 128;

inline bool has_byte_products() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  // A processor with AVX-512 gets here only to stand in for an older one.
  return __builtin_cpu_supports("avxvnni") && !__builtin_cpu_supports("avx512f");
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON && defined(__APPLE__)
  return true;
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

HWY_INLINE Vector add_integers(Vector a, Vector b) {
  return hn::BitCast(d, hn::Add(hn::BitCast(d_int, a), hn::BitCast(d_int, b)));
}

/// Multiplies neighbouring integers of `Bits` bits, and adds each pair of products to a sum of
/// twice their width. The bytes of `a` are unsigned. Only x86 has this.
template <int Bits>
HWY_INLINE Vector accumulate_pairs([[maybe_unused]] Vector a, [[maybe_unused]] Vector b,
                                   Vector sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Apart, the compiler would do all the multiplications of a tile first, and run out of registers.
  Vector pairs;
  if constexpr (Bits == 8) {
    asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(a.raw), "v"(b.raw));
  } else {
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(a.raw), "v"(b.raw));
  }
#endif
  return sum;
}

/// Adds the two signed halves of each word.
HWY_INLINE Vector add_halves(Vector words) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vpmaddwd %1, %0, %0" : "+v"(words.raw) : "vm"(hn::Set(d_int, 0x00010001).raw));
#endif
  return words;
}

/// The four products of each word's bytes, added up.
HWY_INLINE Vector split_product(Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  constexpr hn::Repartition<std::uint16_t, decltype(d)> unsigned_halves;
  constexpr hn::Repartition<std::int16_t, decltype(d)> halves;
  const auto x = hn::BitCast(unsigned_halves, a);
  const auto y = hn::BitCast(halves, b);
  const auto in_pairs = [&](auto left, auto right) HWY_ATTR {
    auto unused = hn::Zero(d_int);
    return hn::ReorderWidenMulAccumulate(d_int, hn::BitCast(halves, left), right, hn::Zero(d_int),
                                         unused);
  };
  return hn::BitCast(d, hn::Add(in_pairs(hn::And(x, hn::Set(unsigned_halves, 0xFF)),
                                         hn::ShiftRight<8>(hn::ShiftLeft<8>(y))),
                                in_pairs(hn::ShiftRight<8>(x), hn::ShiftRight<8>(y))));
#else
  auto total = hn::Zero(d_int);
  unrolled<4>([&](auto i) HWY_ATTR {
    constexpr int bit = 8 * decltype(i)::value;
    total = hn::Add(
        total, hn::Mul(hn::And(hn::ShiftRight<bit>(hn::BitCast(d_int, a)), hn::Set(d_int, 0xFF)),
                       hn::ShiftRight<24>(hn::ShiftLeft<24 - bit>(hn::BitCast(d_int, b)))));
  });
  return hn::BitCast(d, total);
#endif
}

template <Product Kind>
HWY_INLINE Vector accumulate(Vector a, Vector b, Vector sum) {
  if constexpr (Kind == Product::bytes) {
    // Highway lacks these instructions too.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
    const Vector centred =
        hn::Xor(a, hn::BitCast(d, hn::Set(d_int, static_cast<int>(0x80808080U))));
#ifndef __ARM_FEATURE_DOTPROD
    // Lets the assembler take the instruction. It runs only on a processor that has it.
    asm(".arch armv8.4-a+crypto");
#endif
    asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(centred.raw), "w"(b.raw));
#endif
    return sum;
  }
  if constexpr (Kind == Product::split_bytes) return add_integers(sum, split_product(a, b));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (Kind == Product::pairs) {
    // Highway lacks this instruction, and the intrinsic would need a target of its own.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
