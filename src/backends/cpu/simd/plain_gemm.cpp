#include "backends/cpu/simd/plain_gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/plain_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// The sums of a tile fill three quarters of the registers.
constexpr int tile_rows = 6;
constexpr int tile_vectors = lanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
/// A panel of this depth stays in the first-level cache.
constexpr std::int64_t panel_depth = 96;

template <class T>
constexpr std::int64_t panel_width = tile_vectors * hn::MaxLanes(hn::ScalableTag<T>());

/// Multiplies `Rows` rows of a by a packed panel, and stores the sums in c or adds them to it.
template <class T, int Rows>
HWY_INLINE void multiply_rows(const PlainGemm& part, std::int64_t row, bool adds) {
  constexpr hn::ScalableTag<T> tag;
  constexpr std::int64_t width = hn::MaxLanes(tag);
  std::array<hn::Vec<decltype(tag)>, Rows * tile_vectors> sums;
  unrolled<Rows * tile_vectors>([&](auto i) HWY_ATTR { sums[i] = hn::Zero(tag); });
  const T* a = static_cast<const T*>(part.a.data) + (row * part.a.row_step);
  const T* b = static_cast<const T*>(part.b.data);
  for (std::int64_t k = 0; k < part.depth; ++k, b += panel_width<T>) {
    unrolled<Rows>([&](auto i) HWY_ATTR {
      const auto factor = hn::Set(tag, a[(i * part.a.row_step) + (k * part.a.column_step)]);
      unrolled<tile_vectors>([&](auto j) HWY_ATTR {
        auto& sum = sums[(i * tile_vectors) + j];
        const auto terms = hn::Load(tag, b + (j * width));
        if constexpr (std::is_floating_point_v<T>) {
          sum = hn::MulAdd(factor, terms, sum);
        } else {
          sum = hn::Add(sum, hn::Mul(factor, terms));
        }
      });
    });
  }
  unrolled<Rows * tile_vectors>([&](auto i) HWY_ATTR {
    const std::int64_t column = i % tile_vectors * width;
    const std::int64_t count = std::min(width, part.columns - column);
    if (count <= 0) return;
    T* const c =
        static_cast<T*>(part.c.data) + ((row + (i / tile_vectors)) * part.c.row_step) + column;
    store_some(tag, adds ? hn::Add(sums[i], load_some(tag, c, count)) : sums[i], c, count);
  });
}

template <class T>
HWY_FLATTEN void multiply_as(const PlainGemm& all) {
  constexpr std::int64_t width = panel_width<T>;
  HWY_ALIGN std::array<T, panel_depth * width> panel;
  const auto at = [](const Block& x, std::int64_t row, std::int64_t column) {
    return Block{static_cast<T*>(x.data) + (row * x.row_step) + (column * x.column_step),
                 x.row_step, x.column_step};
  };
  for (std::int64_t k = 0; k < all.depth; k += panel_depth) {
    for (std::int64_t column = 0; column < all.columns; column += width) {
      const PlainGemm part{at(all.a, 0, k),
                           {panel.data(), width, 1},
                           at(all.c, 0, column),
                           all.rows,
                           std::min(width, all.columns - column),
                           std::min(panel_depth, all.depth - k)};
      if (part.columns < width) std::fill_n(panel.begin(), part.depth * width, T{});
      copy_block(sizeof(T), at(all.b, k, column), part.b, part.depth, part.columns);
      std::int64_t row = 0;
      for (; row + tile_rows <= all.rows; row += tile_rows)
        multiply_rows<T, tile_rows>(part, row, k > 0);
      for (; row + 2 <= all.rows; row += 2) multiply_rows<T, 2>(part, row, k > 0);
      if (row < all.rows) multiply_rows<T, 1>(part, row, k > 0);
    }
  }
}

/// Integers are multiplied unsigned, so that they wrap around.
void multiply_plainly(DType dtype, const PlainGemm& problem) {
  if (dtype == DType::float64) return multiply_as<double>(problem);
  bit_width(dtype) == 32 ? multiply_as<std::uint32_t>(problem)
                         : multiply_as<std::uint64_t>(problem);
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(multiply_plainly);

void plain_gemm(DType dtype, const PlainGemm& problem) {
  HWY_DYNAMIC_DISPATCH(multiply_plainly)(dtype, problem);
}

}  // namespace plait::cpu::simd
#endif
