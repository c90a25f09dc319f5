#include "backends/cpu/simd/gemm.hpp"

#include <functional>
#include <numeric>
#include <utility>

#include "core/tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// The sums, one row of the panel and a broadcast fill 29 of 32 registers, or 15 of 16.
constexpr int tile_rows = 6;
/// With one vector in a row, it takes this many sums to hide their latency.
constexpr int narrow_tile_rows = 8;
/// Split bytes take twice the registers for their operands.
constexpr int split_tile_rows = lanes < 16 && HWY_ARCH_X86 ? 4 : 5;
constexpr int rows_for(Product kind, std::int64_t vectors) {
  if (vectors == 1) return narrow_tile_rows;
  return kind == Product::split_bytes ? split_tile_rows : tile_rows;
}
constexpr int most_vectors = HWY_ARCH_X86 && lanes < 16 ? 2 : 4;
/// The cache block: the part of a panel that is multiplied with all rows before the next part.
constexpr std::int64_t block_bytes = 128 << 10;
constexpr std::int64_t cache_line = 64;
/// Within a block each sum takes its terms one after another, so its error grows with the depth.
constexpr std::int64_t most_block_depth = 1024;
/// Beyond this depth, there are so many blocks that adding them up loses precision too.
constexpr std::int64_t most_float32_depth = 16 * most_block_depth;

/// A range of the depth.
struct Block {
  std::int64_t first;
  std::int64_t depth;
  /// What the next block will need. Each step of each tile prefetches its share.
  const std::byte* upcoming;
  std::int64_t upcoming_step;
};

constexpr bool has_avx512 = HWY_ARCH_X86 && lanes == 16;

/// How a tile reads `a`.
enum class Reads : std::uint8_t { inside, at_edge, by_column };

template <Product Kind, Reads How, int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const GemmBlock& p, std::int64_t row,
                                            const Block& block) {
  const Partial last{(Vectors - 1) * lanes, p.columns - ((Vectors - 1) * lanes)};
  const auto load = [&](const float* line, int v) HWY_ATTR {
    return v + 1 < Vectors ? Whole{v * lanes}.load(line) : last.load(line);
  };
  const std::int64_t step = p.c_step;
  float* c = p.c + (row * step);

  std::array<const float*, Rows> a;
  std::array<std::array<Vector, Vectors>, Rows> sums;
  unrolled<Rows>([&](auto i) HWY_ATTR {
    a[i] = p.a + p.row_offsets[row + i];
    unrolled<Vectors>([&](auto v) HWY_ATTR { sums[i][v] = all(0); });
  });

  const auto add_terms = [&](std::int64_t first, std::int64_t depth) HWY_ATTR {
    const std::int64_t b_step = p.b_step;
    const float* b = p.b + (first * b_step);
    const std::int64_t upcoming_step = block.upcoming_step;
    const std::byte* upcoming = block.upcoming + ((first - block.first) * upcoming_step);
    const std::int64_t* offset = p.depth_offsets + first;
    for (const std::int64_t* end = offset + depth; offset != end; ++offset, b += b_step) {
      std::array<Vector, Vectors> terms;
      unrolled<Vectors>([&](auto v) HWY_ATTR { terms[v] = hn::LoadU(d, b + (v * lanes)); });
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += upcoming_step;
      unrolled<Rows>([&](auto i) HWY_ATTR {
        const Vector shared = all(a[i][*offset]);
        unrolled<Vectors>([&](auto v) HWY_ATTR {
          const Vector factor =
              How == Reads::by_column ? Whole{v * lanes}.load(a[i] + *offset) : shared;
          sums[i][v] = accumulate<Kind>(factor, terms[v], sums[i][v]);
        });
      });
    }
  };
  if constexpr (How == Reads::at_edge) {
    const Padding& padding = p.padding;
    const std::int64_t end = block.first + block.depth;
    std::int64_t tap = (padding.first_term + block.first) / padding.tap_depth;
    for (std::int64_t first = block.first; first < end; ++tap) {
      const std::int64_t next = std::min(((tap + 1) * padding.tap_depth) - padding.first_term, end);
      bool is_empty = true;
      unrolled<Rows>([&](auto i) HWY_ATTR {
        const bool is_outside = (padding.outside[row + i] >> tap & 1U) != 0;
        a[i] = is_outside ? padding.zeros - p.depth_offsets[first] : p.a + p.row_offsets[row + i];
        is_empty &= is_outside;
      });
      if (!is_empty || is_integer(Kind)) add_terms(first, next - first);
      first = next;
    }
  } else {
    add_terms(block.first, block.depth);
  }

  const auto each = [&](const auto& body) HWY_ATTR {
    unrolled<Rows>([&](auto i) HWY_ATTR {
      unrolled<Vectors>([&](auto v) HWY_ATTR { body(sums[i][v], i, v); });
    });
  };
  const auto add = [&](const float* lines, std::int64_t line_step) HWY_ATTR {
    each([&](Vector& sum, int i, int v) HWY_ATTR {
      const Vector term = load(lines + (i * line_step), v);
      sum = is_integer(Kind) ? add_integers(sum, term) : hn::Add(sum, term);
    });
  };
  if (block.first > 0) add(c, step);
  if (!is_integer(Kind) && block.first + block.depth == p.depth) {
    const Finish& f = p.finish;
    if (f.bias != nullptr) add(f.bias, 0);
    if (f.residual != nullptr) add(f.residual + (row * f.residual_step), f.residual_step);
    if (f.lowest != -infinity)
      each([bound = all(f.lowest)](Vector& sum, int, int) HWY_ATTR { sum = at_least(sum, bound); });
    if (f.highest != infinity)
      each([bound = all(f.highest)](Vector& sum, int, int) HWY_ATTR { sum = at_most(sum, bound); });
  }
  each([&](Vector sum, int i, int v) HWY_ATTR {
    v + 1 < Vectors ? Whole{v * lanes}.store(sum, c + (i * step)) : last.store(sum, c + (i * step));
  });
}

template <Product Kind, Reads How>
constexpr auto tiles = []<std::size_t... I>(std::index_sequence<I...>) {
  return std::array{multiply_tile<Kind, How,
                                  std::min<int>((I % narrow_tile_rows) + 1,
                                                rows_for(Kind, (I / narrow_tile_rows) + 1)),
                                  (I / narrow_tile_rows) + 1>...};
}(std::make_index_sequence<narrow_tile_rows * most_vectors>{});

template <Product Kind, Reads Inside = Reads::inside>
void multiply_blocks(const GemmBlock& p) {
  const std::int64_t vectors = ceil_div(p.columns, lanes);
  const std::int64_t line_bytes = vectors * lanes * std::int64_t{sizeof(float)};
  const std::int64_t block_depth =
      ceil_div(p.depth, ceil_div(p.depth, std::min(block_bytes / line_bytes, most_block_depth)));
  const std::int64_t tallest = rows_for(Kind, vectors);
  const std::int64_t tile_count = ceil_div(p.rows, tallest);

  for (std::int64_t first = 0; first < p.depth; first += block_depth) {
    // Panels follow each other in memory, as the blocks of one do.
    Block block{first, std::min(block_depth, p.depth - first), nullptr,
                std::min(ceil_div(line_bytes, tile_count), cache_line)};
    block.upcoming = reinterpret_cast<const std::byte*>(p.b) + ((first + block.depth) * line_bytes);
    // Tiles of nearly equal height: a short one has too few sums to hide their latency.
    for (std::int64_t row = 0, left = tile_count; left > 0; --left) {
      const std::int64_t height =
          p.rows - row > left * (tallest - 1) ? tallest : ceil_div(p.rows - row, left);
      const bool is_at_edge = p.padding.outside != nullptr &&
                              std::reduce(p.padding.outside + row, p.padding.outside + row + height,
                                          std::uint64_t{0}, std::bit_or()) != 0;
      (is_at_edge
           ? tiles<Kind, Reads::at_edge>
           : tiles<Kind, Inside>)[((vectors - 1) * narrow_tile_rows) + height - 1](p, row, block);
      row += height;
      block.upcoming += block.depth * block.upcoming_step;
    }
  }
}

/// Multiplies short ranges of the depth in float32, and adds up their results in float64.
template <Product Kind>
HWY_NOINLINE void multiply_deep(const GemmBlock& p) {
  constexpr std::int64_t chunk = 512;
  // Enough to hide the time that the panel takes to come from memory, and few enough for the stack.
  constexpr std::int64_t most_rows = 16 * std::int64_t{tile_rows};
  constexpr std::int64_t capacity = most_rows * most_vectors * lanes;
  const std::int64_t height = ceil_div(p.rows, ceil_div(p.rows, most_rows));
  std::array<float, capacity> sums;
  for (std::int64_t top = 0; top < p.rows; top += height) {
    std::array<double, capacity> totals{};
    GemmBlock part = p;
    part.row_offsets += top;
    if (p.padding.outside != nullptr) part.padding.outside += top;
    part.rows = std::min(height, p.rows - top);
    part.c = sums.data();
    part.c_step = p.columns;
    part.finish = {};
    for (std::int64_t first = 0; first < p.depth; first += chunk) {
      part.depth_offsets = p.depth_offsets + first;
      part.padding.first_term = first;
      part.b = p.b + (first * p.b_step);
      part.depth = std::min(chunk, p.depth - first);
      multiply_blocks<Kind>(part);
      for (std::int64_t i = 0; i < part.rows * p.columns; ++i) totals[i] += sums[i];
    }
    const double* total = totals.data();
    for (std::int64_t i = top; i < top + part.rows; ++i) {
      for (std::int64_t j = 0; j < p.columns; ++j)
        p.c[(i * p.c_step) + j] = p.finish.at(i, j).apply(static_cast<float>(*total++));
    }
  }
}

template <Product Kind>
void multiply(const GemmBlock& p) {
  p.depth > most_float32_depth ? multiply_deep<Kind>(p) : multiply_blocks<Kind>(p);
}

GemmKernel describe(Words words) {
  constexpr Product pairs = has_avx512 ? Product::pairs : Product::floats;
  if (words == Words::floats) return {lanes, tile_rows, most_vectors, multiply<Product::floats>};
  if (words == Words::bfloat16_pairs) return {lanes, tile_rows, most_vectors, multiply<pairs>};
  const auto for_bytes = [&]<Product Kind>(std::int32_t subtracted) -> GemmKernel {
    return {lanes, rows_for(Kind, most_vectors), most_vectors,
            words == Words::bytes ? multiply_blocks<Kind> : multiply_blocks<Kind, Reads::by_column>,
            subtracted};
  };
  return has_byte_products() ? for_bytes.operator()<Product::bytes>(subtracted_from_bytes)
                             : for_bytes.operator()<Product::split_bytes>(0);
}

bool has_pairs() {
#if HWY_ARCH_X86
  // Intel's cores have the instruction too, but at half the rate of float32.
  return has_avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(describe);
HWY_EXPORT(has_pairs);

bool multiplies_pairs() { return HWY_DYNAMIC_DISPATCH(has_pairs)(); }
GemmKernel best_gemm_kernel(Words words) { return HWY_DYNAMIC_DISPATCH(describe)(words); }

}  // namespace plait::cpu::simd
#endif
