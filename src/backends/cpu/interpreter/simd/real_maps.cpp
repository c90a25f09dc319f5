#include <cmath>
#include <span>
#include <utility>

#include "backends/cpu/interpreter/simd/maps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/simd/real_maps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/interpreter/simd/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Replaces each NaN among the `count` results by what `exact` gives.
template <class T, std::size_t Arity>
HWY_NOINLINE void complete(std::array<const T*, Arity> operands, T* results, std::int64_t count,
                           Exact exact) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (std::isnan(results[i]))
      results[i] = static_cast<T>(exact(operands.front()[i], operands.back()[i], 0));
  }
}

/// How a function is applied to elements of T. It computes in Wide.
template <class T, class Wide, bool IsPartial, class Function, std::size_t... I>
HWY_INLINE void map_rows(const Rows* operands, const Rows& result, std::int64_t rows,
                         std::int64_t columns, Exact exact, std::index_sequence<I...> /*arity*/) {
  constexpr hn::ScalableTag<Wide> wide;
  constexpr hn::Rebind<T, decltype(wide)> tag;
  constexpr std::int64_t width = hn::MaxLanes(tag);
  const std::array<Rows, sizeof...(I)> in{operands[I]...};
  const std::array<std::int64_t, sizeof...(I)> moving{(in[I].is_uniform ? 0 : ~0)...};
  if (result.step == columns && ((in[I].step == (in[I].is_uniform ? 0 : columns)) && ...))
    columns *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::array starts{in[I].template row<const T>(row)...};
    const auto run = [&](std::int64_t at, std::int64_t count, const auto& load) HWY_ATTR {
      const std::array from{(starts[I] + (at & moving[I]))...};
      hn::Vec<decltype(tag)> y;
      if constexpr (std::is_same_v<T, Wide>) {
        y = Function{}(load(from[I])...);
      } else {
        const auto widely = Function{}(hn::PromoteTo(wide, load(from[I]))...);
        y = hn::DemoteTo(tag, widely);
      }
      if (IsPartial && HWY_UNLIKELY(!hn::AllFalse(tag, hn::IsNaN(y)))) {
        std::array<T, width> results;
        hn::StoreU(y, tag, results.data());
        complete(from, results.data(), count, exact);
        y = hn::LoadU(tag, results.data());
      }
      return y;
    };
    T* const to = result.row<T>(row);
    std::int64_t at = 0;
    for (; at + width <= columns; at += width)
      hn::StoreU(run(at, width, [&](const T* x) HWY_ATTR { return hn::LoadU(tag, x); }), tag,
                 to + at);
    if (const std::int64_t left = columns - at; left > 0)
      store_some(tag, run(at, left, [&](const T* x) HWY_ATTR { return load_some(tag, x, left); }),
                 to + at, left);
  }
}

template <class T, class Wide, std::size_t Arity, bool IsPartial, class Function>
HWY_FLATTEN void map(const Rows* operands, const Rows& result, std::int64_t rows,
                     std::int64_t columns, Exact exact) {
  map_rows<T, Wide, IsPartial, Function>(operands, result, rows, columns, exact,
                                         std::make_index_sequence<Arity>{});
}

/// Combines the first `Count` lanes, pairwise, into the first.
template <class Function, std::size_t Count, class D>
HWY_INLINE auto fold_lanes(D /*tag*/, hn::Vec<D> x) {
  if constexpr (Count == 1) {
    return hn::GetLane(x);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return fold_lanes<Function, Count / 2>(
        half, Function{}(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
#endif
  }
}

/// `Identity` gives the result for an empty row.
template <class T, class Function, class Identity>
HWY_FLATTEN void fold(const Rows& source, void* results, std::int64_t rows, std::int64_t columns) {
  constexpr hn::ScalableTag<T> tag;
  constexpr std::int64_t width = hn::MaxLanes(tag);
  // Independent totals hide the latency of each step.
  constexpr int ways = 4;
  // They start again after this many terms, which bounds their rounding errors.
  constexpr int most_terms = 32;
  constexpr Function combine;
  const auto identity = hn::Set(tag, Identity{}());
  for (std::int64_t row = 0; row < rows; ++row) {
    const T* const x = source.row<T>(row);
    auto total = identity;
    std::int64_t at = 0;
    while (at + (ways * width) <= columns) {
      std::array totals{identity, identity, identity, identity};
      for (int term = 0; term < most_terms && at + (ways * width) <= columns; ++term) {
        unrolled<ways>([&](auto i) HWY_ATTR {
          totals[i] = combine(totals[i], hn::LoadU(tag, x + at + (i * width)));
        });
        at += ways * width;
      }
      total = combine(total, combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])));
    }
    for (; at + width <= columns; at += width) total = combine(total, hn::LoadU(tag, x + at));
    if (const std::int64_t left = columns - at; left > 0)
      total = combine(
          total, hn::IfThenElse(hn::FirstN(tag, left), load_some(tag, x + at, left), identity));
    static_cast<T*>(results)[row] = fold_lanes<Function, width>(tag, total);
  }
}

using Entry = std::pair<std::string_view, VectorCode>;

template <class T>
struct Table {
  using F = Functions<T>;
  using V = typename F::V;

  template <std::size_t Arity, class Function>
  static constexpr Entry row(std::string_view name, Function /*function*/) {
    return {name, {map<T, T, Arity, false, Function>}};
  }
  template <class Function, class Identity>
  static constexpr Entry combiner(std::string_view name, Function /*function*/,
                                  Identity /*identity*/) {
    return {name, {map<T, T, 2, false, Function>, fold<T, Function, Identity>}};
  }
  template <auto Function>
  struct Caller {
    HWY_INLINE auto operator()(auto... x) const { return Function(x...); }
  };
  /// For a function that gives NaN where it does not apply.
  template <auto Function, std::size_t Arity = 1, class Wide = T>
  static constexpr Entry partial(std::string_view name) {
    return {name, {map<T, Wide, Arity, true, Caller<Function>>}};
  }

  static std::span<const Entry> shared() {
    static constexpr std::array table{
        combiner(
            "add", [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); }, [] { return 0; }),
        combiner(
            "multiply", [](auto a, auto b) HWY_ATTR { return hn::Mul(a, b); }, [] { return 1; }),
        combiner(
            "maximum", [](auto a, auto b) HWY_ATTR { return maximum(a, b); },
            [] { return -infinity; }),
        combiner(
            "minimum", [](auto a, auto b) HWY_ATTR { return minimum(a, b); },
            [] { return infinity; }),
        row<2>("subtract", [](V a, V b) HWY_ATTR { return hn::Sub(a, b); }),
        row<2>("divide", [](V a, V b) HWY_ATTR { return hn::Div(a, b); }),
        row<1>("negative", [](V a) HWY_ATTR { return hn::Neg(a); }),
        row<1>("abs", [](V a) HWY_ATTR { return hn::Abs(a); }),
        row<1>("sign",
               [](V a) HWY_ATTR {
                 return hn::IfThenElse(hn::Gt(hn::Abs(a), F::number(0)),
                                       hn::CopySign(F::number(1), a), a);
               }),
        row<1>("round", [](V a) HWY_ATTR { return hn::Round(a); }),
        row<1>("floor", [](V a) HWY_ATTR { return hn::CopySign(hn::Floor(a), a); }),
        row<1>("ceil", [](V a) HWY_ATTR { return hn::CopySign(hn::Ceil(a), a); }),
        row<1>("trunc", [](V a) HWY_ATTR { return hn::CopySign(hn::Trunc(a), a); }),
        row<1>("square", [](V a) HWY_ATTR { return hn::Mul(a, a); }),
        row<1>("reciprocal", [](V a) HWY_ATTR { return hn::Div(F::number(1), a); }),
        row<1>("sqrt", [](V a) HWY_ATTR { return hn::Sqrt(a); }),
        row<1>("rsqrt", [](V a) HWY_ATTR { return hn::Div(F::number(1), hn::Sqrt(a)); }),
        row<1>("relu", [](V a) HWY_ATTR { return at_least(a, F::number(0)); }),
        row<2>("relu_gradient", [](V a, V b) HWY_ATTR { return where_positive(a, b); }),
        partial<F::expm1>("expm1"),
        partial<F::log1p>("log1p"),
        partial<F::log2>("log2"),
        partial<F::log10>("log10"),
        partial<F::sin>("sin"),
        partial<F::cos>("cos"),
        partial<F::tan>("tan"),
        partial<F::asin>("asin"),
        partial<F::acos>("acos"),
        partial<F::atan>("atan"),
        partial<F::atan2, 2>("atan2"),
        partial<F::sinh>("sinh"),
        partial<F::cosh>("cosh"),
        partial<F::asinh>("asinh"),
        partial<F::acosh>("acosh"),
        partial<F::atanh>("atanh"),
        partial<F::erfinv>("erfinv"),
        partial<F::softplus>("softplus"),
        partial<F::fmod, 2>("fmod"),
        partial<F::remainder, 2>("remainder"),
        partial<F::floor_divide, 2>("floor_divide"),
        partial<Functions<double>::trunc_divide, 2, double>("trunc_divide"),
    };
    return table;
  }

  static std::span<const Entry> own() {
    if constexpr (F::is_float) {
      static constexpr std::array table{
          row<1>("exp", Caller<exp>{}),
          row<1>("log", Caller<log>{}),
          row<1>("tanh", Caller<tanh>{}),
          row<1>("erf", Caller<erf>{}),
          row<1>("sigmoid", Caller<sigmoid>{}),
          row<1>("silu", Caller<F::silu>{}),
          row<1>("gelu", Caller<gelu>{}),
          row<1>("gelu_tanh", Caller<gelu_tanh>{}),
          row<1>("hardswish", Caller<hardswish>{}),
          partial<Functions<double>::pow, 2, double>("pow"),
      };
      return table;
    } else {
      static constexpr std::array table{
          partial<F::exp>("exp"),
          partial<F::log>("log"),
          partial<F::tanh>("tanh"),
          partial<F::sigmoid>("sigmoid"),
          partial<F::silu>("silu"),
          partial<F::erf>("erf"),
          partial<F::gelu>("gelu"),
          partial<F::gelu_tanh>("gelu_tanh"),
          row<1>("hardswish", Caller<F::hardswish>{}),
      };
      return table;
    }
  }

  static VectorCode find(std::string_view op_name) {
    for (const std::span table : {shared(), own()}) {
      const auto found = std::ranges::find(table, op_name, &Entry::first);
      if (found != table.end()) return found->second;
    }
    return {};
  }
};

void find_real(std::string_view op_name, DType dtype, VectorCode& code) {
  code = dtype == DType::float32 ? Table<float>::find(op_name) : Table<double>::find(op_name);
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

HWY_FLATTEN void add_up(Rows source, float* sums, std::int64_t rows, std::int64_t columns) {
  for_each_vector(columns, [&](auto part) HWY_ATTR {
    part.store(column_sums(part, source.row<float>(0), source.step, rows), sums);
  });
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(find_real);
HWY_EXPORT(add_up);

VectorCode find_real_code(std::string_view op_name, DType dtype) {
  VectorCode code;
  if (is_floating(dtype)) HWY_DYNAMIC_DISPATCH(find_real)(op_name, dtype, code);
  return code;
}

void add_rows(Rows source, float* sums, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(add_up)(source, sums, rows, columns);
}

}  // namespace plait::cpu::simd
#endif
