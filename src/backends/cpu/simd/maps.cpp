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
  if (result.step == columns && ((in[I].step == columns) && ...)) columns *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](auto part) HWY_ATTR {
      part.store(Function{}(part.load(in[I].data + (row * in[I].step))...),
                 result.data + (row * result.step));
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
      row<2>("relu_gradient",
             [](auto a, auto b) HWY_ATTR { return hn::IfThenZeroElse(hn::Le(a, all(0)), b); }),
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

/// By blocks of 4 x 4, which every instruction set can shuffle.
void transpose(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  const Rows in = *source;
  std::int64_t block_rows = 0;
  std::int64_t block_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr hn::Full128<float> four;
  block_rows = rows / 4 * 4;
  block_columns = columns / 4 * 4;
  for (std::int64_t j = 0; j < block_columns; j += 4) {
    for (std::int64_t i = 0; i < block_rows; i += 4) {
      const auto line = [&](int k)
                            HWY_ATTR { return hn::LoadU(four, in.data + ((j + k) * in.step) + i); };
      float* out = result.data + (i * result.step) + j;
      const auto store_pair = [&](auto even, auto odd, float* first) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(four, even, odd), four, first);
        hn::StoreU(hn::InterleaveUpper(four, even, odd), four, first + result.step);
      };
      const std::array lines{line(0), line(1), line(2), line(3)};
      store_pair(hn::InterleaveLower(four, lines[0], lines[2]),
                 hn::InterleaveLower(four, lines[1], lines[3]), out);
      store_pair(hn::InterleaveUpper(four, lines[0], lines[2]),
                 hn::InterleaveUpper(four, lines[1], lines[3]), out + (2 * result.step));
    }
  }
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
HWY_EXPORT(fill);
HWY_EXPORT(transpose);

Map find_map(std::string_view op_name) { return HWY_DYNAMIC_DISPATCH(find)(op_name); }

void copy_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy)(source, result, rows, columns);
}
void transpose_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose)(source, result, rows, columns);
}
void fill_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(fill)(source, result, rows, columns);
}

}  // namespace plait::cpu::simd
#endif
