#include "backends/cpu/simd/maps.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Function, std::size_t... I>
HWY_INLINE void map_rows(const Rows* operands, Rows result, std::int64_t rows, std::int64_t columns,
                         std::index_sequence<I...> /*arity*/) {
  const std::array<Rows, sizeof...(I)> in{operands[I]...};
  const std::array<std::int64_t, sizeof...(I)> moving{(in[I].is_uniform ? 0 : ~0)...};
  if (result.step == columns && ((in[I].step == columns || in[I].is_uniform) && ...))
    columns *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](auto part) HWY_ATTR {
      const auto load = [&](std::size_t i) HWY_ATTR {
        auto own = part;
        own.at &= moving[i];
        return own.load(in[i].data + (row * in[i].step));
      };
      part.store(Function{}(load(I)...), result.data + (row * result.step));
    });
  }
}

template <std::size_t Arity, class Function>
HWY_FLATTEN void map(const Rows* operands, Rows result, std::int64_t rows, std::int64_t columns) {
  map_rows<Function>(operands, result, rows, columns, std::make_index_sequence<Arity>{});
}

template <std::size_t Arity, class Function>
constexpr std::pair<std::string_view, Map> row(std::string_view name, Function /*function*/) {
  return {name, map<Arity, Function>};
}

HWY_INLINE Vector truth(hn::Mask<decltype(d)> mask) { return hn::IfThenElseZero(mask, all(1)); }

Map find(std::string_view op_name) {
  static constexpr std::array table{
      row<2>("add", [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); }),
      row<2>("subtract", [](auto a, auto b) HWY_ATTR { return hn::Sub(a, b); }),
      row<2>("multiply", [](auto a, auto b) HWY_ATTR { return hn::Mul(a, b); }),
      row<2>("divide", [](auto a, auto b) HWY_ATTR { return hn::Div(a, b); }),
      row<2>("maximum", [](auto a, auto b) HWY_ATTR { return maximum(a, b); }),
      row<2>("minimum", [](auto a, auto b) HWY_ATTR { return minimum(a, b); }),
      row<2>("equal", [](auto a, auto b) HWY_ATTR { return truth(hn::Eq(a, b)); }),
      row<2>("not_equal", [](auto a, auto b) HWY_ATTR { return truth(hn::Not(hn::Eq(a, b))); }),
      row<2>("less", [](auto a, auto b) HWY_ATTR { return truth(hn::Lt(a, b)); }),
      row<2>("less_equal", [](auto a, auto b) HWY_ATTR { return truth(hn::Le(a, b)); }),
      row<3>("where", [](auto a, auto b, auto c)
                          HWY_ATTR { return hn::IfThenElse(hn::Eq(a, all(0)), c, b); }),
      row<1>("isnan", [](auto a) HWY_ATTR { return truth(hn::Not(hn::Eq(a, a))); }),
      row<1>("negative", [](auto a) HWY_ATTR { return hn::Neg(a); }),
      row<1>("abs", [](auto a) HWY_ATTR { return hn::Abs(a); }),
      row<1>("round", [](auto a) HWY_ATTR { return hn::Round(a); }),
      row<1>("square", [](auto a) HWY_ATTR { return hn::Mul(a, a); }),
      row<1>("reciprocal", [](auto a) HWY_ATTR { return hn::Div(all(1), a); }),
      row<1>("sqrt", [](auto a) HWY_ATTR { return hn::Sqrt(a); }),
      row<1>("rsqrt", [](auto a) HWY_ATTR { return hn::Div(all(1), hn::Sqrt(a)); }),
      row<1>("exp", [](auto a) HWY_ATTR { return exp(a); }),
      row<1>("log", [](auto a) HWY_ATTR { return log(a); }),
      row<1>("tanh", [](auto a) HWY_ATTR { return tanh(a); }),
      row<1>("erf", [](auto a) HWY_ATTR { return erf(a); }),
      row<1>("relu", [](auto a) HWY_ATTR { return at_least(a, all(0)); }),
      row<2>("relu_gradient", [](auto a, auto b) HWY_ATTR { return where_positive(a, b); }),
      row<1>("sigmoid", [](auto a) HWY_ATTR { return sigmoid(a); }),
      row<1>("silu", [](auto a) HWY_ATTR { return hn::Div(a, hn::Add(all(1), exp(hn::Neg(a)))); }),
      row<1>("gelu", [](auto a) HWY_ATTR { return gelu(a); }),
      row<1>("gelu_tanh", [](auto a) HWY_ATTR { return gelu_tanh(a); }),
      row<1>("hardswish", [](auto a) HWY_ATTR { return hardswish(a); }),
  };
  for (const auto& [name, function] : table) {
    if (name == op_name) return function;
  }
  return nullptr;
}

void copy(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  constexpr Map same = row<1>("", [](auto a) HWY_ATTR { return a; }).second;
  same(source, result, rows, columns);
}

void fill(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const Vector value = all(source->data[row * source->step]);
    for_each_vector(
        columns, [&](auto part) HWY_ATTR { part.store(value, result.data + (row * result.step)); });
  }
}

/// Pairwise, so that the error grows with the logarithm of `rows`.
template <class Part>
Vector column_sums(Part part, const float* first, std::int64_t step, std::int64_t rows) {
  constexpr int ways = 4;
  constexpr std::int64_t most_rows = 32 * std::int64_t{ways};
  if (rows > most_rows) {
    const std::int64_t half = rows / 2;
    return hn::Add(column_sums(part, first, step, half),
                   column_sums(part, first + (half * step), step, rows - half));
  }
  std::array sums{all(0), all(0), all(0), all(0)};
  for (std::int64_t row = 0; row < rows; row += ways) {
    unrolled<ways>([&](auto i) HWY_ATTR {
      if (row + i < rows) sums[i] = hn::Add(sums[i], part.load(first + ((row + i) * step)));
    });
  }
  return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
}

HWY_FLATTEN void add_up(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  const Rows in = *source;
  for_each_vector(columns, [&](auto part) HWY_ATTR {
    part.store(column_sums(part, in.data, in.step, rows), result.data);
  });
}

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
HWY_INLINE void transpose_strip(D tag, Rows in, Rows result, std::int64_t rows) {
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

void transpose(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  const Rows in = *source;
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
    result.data[(i * result.step) + j] = in.data[(j * in.step) + i];
  };
  for (std::int64_t j = block_columns; j < columns; ++j) {
    for (std::int64_t i = 0; i < block_rows; ++i) move(i, j);
  }
  for (std::int64_t i = block_rows; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) move(i, j);
  }
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(find);
HWY_EXPORT(copy);
HWY_EXPORT(add_up);
HWY_EXPORT(fill);
HWY_EXPORT(transpose);

Map find_map(std::string_view op_name) { return HWY_DYNAMIC_DISPATCH(find)(op_name); }

void copy_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy)(source, result, rows, columns);
}
void transpose_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose)(source, result, rows, columns);
}
void add_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(add_up)(source, result, rows, columns);
}
void fill_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(fill)(source, result, rows, columns);
}

}  // namespace plait::cpu::simd
#endif
