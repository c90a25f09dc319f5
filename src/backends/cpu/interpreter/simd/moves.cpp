#include "backends/cpu/interpreter/simd/moves.hpp"

#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/bfloat16.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `body` with a zero of the unsigned type of `width` bytes.
template <class Body>
HWY_INLINE void with_width(int width, const Body& body) {
  if (width == 4) return body(std::uint32_t{});
  if (width == 8) return body(std::uint64_t{});
  width == 2 ? body(std::uint16_t{}) : body(std::uint8_t{});
}

template <class T>
HWY_INLINE T* row_of(const Block& block, std::int64_t row) {
  return static_cast<T*>(block.data) + (row * block.row_step);
}

/// Rows of adjacent floats, `step` apart.
struct Floats {
  float* data;
  std::int64_t step;
};

#if HWY_TARGET != HWY_SCALAR
/// Four floats from every fourth row, for as many rows as fill the vector.
template <class D>
HWY_INLINE hn::Vec<D> load_fours(D tag, const float* first, std::int64_t step) {
  constexpr std::int64_t count = hn::MaxLanes(D());
  if constexpr (count == 4) {
    return hn::LoadU(tag, first);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_fours(half, first + (count / 2 * step), step),
                       load_fours(half, first, step));
  }
}

/// Writes one vector's width of the result's first `rows` rows, a multiple of four. Every
/// instruction set can shuffle within blocks of four floats.
template <class D>
HWY_INLINE void transpose_strip(D tag, Floats in, Floats result, std::int64_t rows) {
  for (std::int64_t i = 0; i < rows; i += 4) {
    const auto line = [&](int k) HWY_ATTR {
      return load_fours(tag, in.data + (k * in.step) + i, in.step);
    };
    const auto store_pair = [&](auto even, auto odd, std::int64_t row) HWY_ATTR {
      hn::StoreU(hn::InterleaveLower(tag, even, odd), tag, result.data + (row * result.step));
      hn::StoreU(hn::InterleaveUpper(tag, even, odd), tag, result.data + ((row + 1) * result.step));
    };
    const std::array lines{line(0), line(1), line(2), line(3)};
    store_pair(hn::InterleaveLower(tag, lines[0], lines[2]),
               hn::InterleaveLower(tag, lines[1], lines[3]), i);
    store_pair(hn::InterleaveUpper(tag, lines[0], lines[2]),
               hn::InterleaveUpper(tag, lines[1], lines[3]), i + 2);
  }
}
#endif

void transpose(Floats in, Floats result, std::int64_t rows, std::int64_t columns) {
  std::int64_t block_rows = 0;
  std::int64_t block_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  block_rows = rows / 4 * 4;
  const auto in_strips = [&](auto tag) HWY_ATTR {
    const std::int64_t width = hn::Lanes(tag);
    for (std::int64_t& j = block_columns; j + width <= columns; j += width)
      transpose_strip(tag, {in.data + (j * in.step), in.step}, {result.data + j, result.step},
                      block_rows);
  };
  in_strips(d);
  in_strips(hn::Full128<float>());
#endif
  const auto move = [&](std::int64_t i, std::int64_t j) {
    std::memcpy(result.data + (i * result.step) + j, in.data + (j * in.step) + i, sizeof(float));
  };
  for (std::int64_t j = block_columns; j < columns; ++j) {
    for (std::int64_t i = 0; i < block_rows; ++i) move(i, j);
  }
  for (std::int64_t i = block_rows; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) move(i, j);
  }
}

template <class T>
HWY_INLINE void copy_row(const T* from, std::int64_t step, T* to, std::int64_t count) {
  // The compiler vectorises a loop whose step is a constant.
  const auto by = [&](auto known) HWY_ATTR {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * known];
  };
  constexpr hn::ScalableTag<T> tag;
  constexpr std::int64_t width = hn::MaxLanes(tag);
  const auto by_vectors = [&](const auto& whole, const auto& some) HWY_ATTR {
    std::int64_t at = 0;
    for (; at + width <= count; at += width) hn::StoreU(whole(at), tag, to + at);
    if (at == count) return;
    // Writing some elements again is quicker than a partial vector.
    at > 0 ? hn::StoreU(whole(count - width), tag, to + count - width)
           : store_some(tag, some(), to, count);
  };
  if (step == 1) {
    by_vectors([&](std::int64_t at) HWY_ATTR { return hn::LoadU(tag, from + at); },
               [&]() HWY_ATTR { return load_some(tag, from, count); });
  } else if (step == 0) {
    const auto same = [value = *from, tag](auto...) HWY_ATTR { return hn::Set(tag, value); };
    by_vectors(same, same);
  } else if (step == -1) {
    by(std::integral_constant<int, -1>{});
  } else if (step == 2) {
    by(std::integral_constant<int, 2>{});
  } else if (step == 3) {
    by(std::integral_constant<int, 3>{});
  } else {
    by(step);
  }
}

HWY_FLATTEN void copy(int width, const Block& from_block, const Block& to_block, std::int64_t rows,
                      std::int64_t columns) {
  // Each row costs about as much as this many elements.
  constexpr std::int64_t short_row = 4;
  Block source = from_block;
  Block result = to_block;
  const auto is_one_run = [&](const Block& x) { return x.row_step == columns * x.column_step; };
  if (is_one_run(source) && is_one_run(result)) columns *= std::exchange(rows, 1);
  if (result.column_step != 1 ? result.row_step == 1 || rows > columns
                              : columns < short_row && rows > columns) {
    std::swap(rows, columns);
    std::swap(source.row_step, source.column_step);
    std::swap(result.row_step, result.column_step);
  }
  if (width == 4 && result.column_step == 1 && source.row_step == 1 && source.column_step > 1 &&
      rows >= short_row) {
    return transpose({row_of<float>(source, 0), source.column_step},
                     {row_of<float>(result, 0), result.row_step}, rows, columns);
  }
  with_width(width, [&]<class T>(T) HWY_ATTR {
    for (std::int64_t row = 0; row < rows; ++row) {
      const T* const from = row_of<T>(source, row);
      T* const to = row_of<T>(result, row);
      if (result.column_step == 1) {
        copy_row(from, source.column_step, to, columns);
      } else {
        for (std::int64_t i = 0; i < columns; ++i)
          to[i * result.column_step] = from[i * source.column_step];
      }
    }
  });
}

/// The first and the last column of the consecutive offsets around the middle, as padding has.
std::pair<std::int64_t, std::int64_t> middle_run(const std::int64_t* offsets, std::int64_t count) {
  std::int64_t first = count / 2;
  std::int64_t last = first + 1;
  while (first > 0 && offsets[first - 1] + 1 == offsets[first]) --first;
  while (last < count && offsets[last - 1] + 1 == offsets[last]) ++last;
  return last - first >= lanes ? std::pair(first, last) : std::pair(count, count);
}

HWY_FLATTEN void gather(int width, const Block& source, const Block& offsets, const Block& result,
                        std::int64_t rows, std::int64_t columns) {
  const std::int64_t step = source.column_step;
  const bool is_shared = offsets.row_step == 0 && offsets.column_step != 0 && step == 0 && rows > 1;
  const auto run = is_shared ? middle_run(row_of<std::int64_t>(offsets, 0), columns)
                             : std::pair(columns, columns);
  with_width(width, [&]<class T>(T) HWY_ATTR {
    for (std::int64_t row = 0; row < rows; ++row) {
      const T* const from = row_of<T>(source, row);
      const std::int64_t* const offset = row_of<std::int64_t>(offsets, row);
      T* const to = row_of<T>(result, row);
      const auto pick = [=](std::int64_t first, std::int64_t last) HWY_ATTR {
        HWY_UNROLL(8)
        for (std::int64_t i = first; i < last; ++i) to[i] = from[offset[i]];
      };
      if (offsets.column_step == 0) {
        copy_row(from + *offset, step, to, columns);
      } else if (step == 0) {
        pick(0, run.first);
        if (run.first == columns) continue;
        copy_row(from + offset[run.first], 1, to + run.first, run.second - run.first);
        pick(run.second, columns);
      } else {
        for (std::int64_t i = 0, count = columns; i < count; ++i)
          to[i] = from[offset[i] + (i * step)];
      }
    }
  });
}

HWY_FLATTEN bool resolve(const std::int64_t* indices, std::int64_t* offsets, std::int64_t count,
                         std::int64_t lowest, std::int64_t size, std::int64_t stride) {
  std::int64_t outside = 0;
  for (std::int64_t i = 0; i < count; ++i)
    outside |= static_cast<std::int64_t>(indices[i] < lowest) |
               static_cast<std::int64_t>(indices[i] >= size);
  if (outside != 0) return false;
  const auto times = [&](auto known) HWY_ATTR {
    for (std::int64_t i = 0; i < count; ++i)
      offsets[i] = (indices[i] + (indices[i] < 0 ? size : 0)) * known;
  };
  stride == 1 ? times(std::integral_constant<int, 1>{}) : times(stride);
  return true;
}

template <class From, class To>
bool cast(const void* source, void* result, std::int64_t count) {
  const auto* const from = static_cast<const From*>(source);
  if constexpr (std::is_same_v<To, bool>) {
    for (std::int64_t i = 0; i < count; ++i) static_cast<std::uint8_t*>(result)[i] = from[i] != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    hwy::MakeSigned<From> misfits = 0;
    for (std::int64_t i = 0; i < count; ++i) misfits |= std::abs(from[i]) < From{0x1p31} ? 0 : 1;
    if (misfits != 0) return false;
    for (std::int64_t i = 0; i < count; ++i)
      static_cast<To*>(result)[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = static_cast<To>(from[i]);
  }
  return true;
}

template <class From, class To>
bool cast_float16(const void* source, void* result, std::int64_t count) {
  if constexpr (has_float16) {
    const auto run = [](const From* from, To* to) HWY_ATTR {
      constexpr hn::Rebind<To, decltype(d)> tag;
      const auto x = hn::LoadU(hn::Rebind<From, decltype(d)>(), from);
      if constexpr (sizeof(To) > sizeof(From)) {
        hn::StoreU(hn::PromoteTo(tag, x), tag, to);
      } else {
        hn::StoreU(hn::DemoteTo(tag, x), tag, to);
      }
    };
    const auto* const from = static_cast<const From*>(source);
    auto* const to = static_cast<To*>(result);
    std::int64_t at = 0;
    for (; at + lanes <= count; at += lanes) run(from + at, to + at);
    if (at == count) return true;
    std::array<From, lanes> last{};
    std::array<To, lanes> converted;
    std::copy_n(from + at, count - at, last.begin());
    run(last.data(), converted.data());
    std::copy_n(converted.begin(), count - at, to + at);
  }
  return has_float16;
}

using Cast = bool (*)(const void*, void*, std::int64_t);

/// By the DType of the result. Signed integers get the bits of unsigned ones.
template <class From>
constexpr std::array<Cast, 13> casts_from{cast<From, bool>,
                                          cast<From, std::uint8_t>,
                                          cast<From, std::uint16_t>,
                                          cast<From, std::uint32_t>,
                                          cast<From, std::uint64_t>,
                                          cast<From, std::uint8_t>,
                                          cast<From, std::uint16_t>,
                                          cast<From, std::uint32_t>,
                                          cast<From, std::uint64_t>,
                                          nullptr,
                                          nullptr,
                                          cast<From, float>,
                                          cast<From, double>};

bool convert(const void* source, DType from, void* result, DType to, std::int64_t count) {
  static constexpr std::array<std::array<Cast, 13>, 13> casts{casts_from<std::uint8_t>,
                                                              casts_from<std::uint8_t>,
                                                              casts_from<std::uint16_t>,
                                                              casts_from<std::uint32_t>,
                                                              casts_from<std::uint64_t>,
                                                              casts_from<std::int8_t>,
                                                              casts_from<std::int16_t>,
                                                              casts_from<std::int32_t>,
                                                              casts_from<std::int64_t>,
                                                              {},
                                                              {},
                                                              casts_from<float>,
                                                              casts_from<double>};
  if (from == DType::float16) return cast_float16<hwy::float16_t, float>(source, result, count);
  if (to == DType::float16) return cast_float16<float, hwy::float16_t>(source, result, count);
  if (from == DType::bfloat16) {
    widen(static_cast<const std::uint16_t*>(source), static_cast<float*>(result), count);
  } else if (to == DType::bfloat16) {
    narrow(static_cast<const float*>(source), static_cast<std::uint16_t*>(result), count);
  } else {
    return casts[static_cast<std::size_t>(from)][static_cast<std::size_t>(to)](source, result,
                                                                               count);
  }
  return true;
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(copy);
HWY_EXPORT(convert);
HWY_EXPORT(resolve);
HWY_EXPORT(gather);

void copy_block(int width, const Block& source, const Block& result, std::int64_t rows,
                std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy)(width, source, result, rows, columns);
}
bool convert_run(const void* source, DType from, void* result, DType to, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(convert)(source, from, result, to, count);
}
bool resolve_indices(const std::int64_t* indices, std::int64_t* offsets, std::int64_t count,
                     std::int64_t lowest, std::int64_t size, std::int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(resolve)(indices, offsets, count, lowest, size, stride);
}
void gather_block(int width, const Block& source, const Block& offsets, const Block& result,
                  std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(gather)(width, source, offsets, result, rows, columns);
}

}  // namespace plait::cpu::simd
#endif
