// Plain loops, which the compiler vectorises for each instruction set. It handles every width of
// integer, and operands and results of different widths, as Highway does not.
#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "backends/cpu/interpreter/simd/maps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/simd/loop_maps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

using Bool = std::uint8_t;

template <class Function, class Result, class... Operands>
HWY_INLINE void loop(std::int64_t count, Result* result, const Operands*... operands) {
  for (std::int64_t i = 0; i < count; ++i)
    result[i] = static_cast<Result>(Function{}(operands[i]...));
}

template <class Function, class Result, class... Operands>
HWY_FLATTEN void map(const Rows* operands, const Rows& result, std::int64_t rows,
                     std::int64_t columns, Exact /*exact*/) {
  [&]<std::size_t... I>(std::index_sequence<I...>) HWY_ATTR {
    const std::array in{operands[I]...};
    if (result.step == columns && ((in[I].step == (in[I].is_uniform ? 0 : columns)) && ...))
      columns *= std::exchange(rows, 1);
    const std::int64_t run = (in[I].is_uniform || ...) ? uniform_length : columns;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t at = 0; at < columns; at += run) {
        loop<Function>(std::min(run, columns - at), result.row<Result>(row) + at,
                       (in[I].template row<Operands>(row) + (in[I].is_uniform ? 0 : at))...);
      }
    }
  }(std::index_sequence_for<Operands...>{});
}

/// `Function` must not mind the order, and `Repeats` says that it does not mind a term twice.
template <class Function, class T, bool Repeats>
HWY_FLATTEN void fold(const Rows& source, void* results, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const T* const x = source.row<T>(row);
    T total = Repeats ? x[0] : 0;
    for (std::int64_t i = 0; i < columns; ++i) total = static_cast<T>(Function{}(total, x[i]));
    static_cast<T*>(results)[row] = total;
  }
}

using Entry = std::pair<std::string_view, VectorCode>;

template <class Result, class... Operands, class Function>
constexpr Entry row(std::string_view name, Function /*function*/) {
  return {name, {map<Function, Result, Operands...>}};
}

template <class T, bool Repeats, class Function>
constexpr Entry combiner(std::string_view name, Function /*function*/) {
  return {name, {map<Function, T, T, T>, fold<Function, T, Repeats>}};
}

/// The ops that give the same bits for signed integers. T is unsigned.
template <class T>
constexpr auto ring_table() {
  // Narrow operands would be promoted to int, which may overflow.
  using Wide = std::common_type_t<T, unsigned>;
  return std::array{
      combiner<T, false>("add", [](Wide a, Wide b) { return a + b; }),
      row<T, T, T>("subtract", [](Wide a, Wide b) { return a - b; }),
      row<T, T, T>("multiply", [](Wide a, Wide b) { return a * b; }),
      row<T, T>("negative", [](Wide a) { return 0 - a; }),
      row<T, T>("square", [](Wide a) { return a * a; }),
      row<T, T, T>("bitwise_and", [](T a, T b) { return a & b; }),
      row<T, T, T>("bitwise_or", [](T a, T b) { return a | b; }),
      row<T, T, T>("bitwise_xor", [](T a, T b) { return a ^ b; }),
      row<T, T, T>("bitwise_left_shift", [](Wide a, Wide b) { return a << b; }),
  };
}

/// Division as the scalar table defines it: by zero it gives zero, and it wraps around.
template <class T>
struct Division {
  using Natural = std::common_type_t<std::make_unsigned_t<T>, unsigned>;

  HWY_INLINE Division(T a, T b) {
    const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
    const T divisor = b == 0 || negates ? 1 : b;
    // Vectors divide only floats, which are exact here if they have more digits than T.
    using Real =
        std::conditional_t<sizeof(T) < 4, float, std::conditional_t<sizeof(T) == 4, double, T>>;
    const auto whole = static_cast<T>(static_cast<Real>(a) / static_cast<Real>(divisor));
    rest = static_cast<T>(Natural(a) - (Natural(whole) * Natural(divisor)));
    quotient = b == 0 ? 0 : (negates ? static_cast<T>(0 - Natural(a)) : whole);
    if constexpr (std::is_signed_v<T>) was_rounded_up = (rest != 0) & ((rest ^ b) < 0) ? 1 : 0;
  }

  T quotient;
  T rest;
  T was_rounded_up = 0;
};

template <class T>
constexpr auto ordered_table() {
  using Natural = std::make_unsigned_t<T>;
  return std::array{
      combiner<T, true>("maximum", [](T a, T b) { return a > b ? a : b; }),
      combiner<T, true>("minimum", [](T a, T b) { return a < b ? a : b; }),
      row<T, T>("relu", [](T a) { return a > 0 ? a : T{}; }),
      row<T, T>("sign", [](T a) { return a > 0 ? T{1} : (a == 0 ? a : static_cast<T>(-1)); }),
      row<T, T>("abs",
                [](T a) {
                  return a > 0 || std::is_unsigned_v<T> ? Natural(a) : Natural(0 - Natural(a));
                }),
      row<T, T, T>("trunc_divide", [](T a, T b) HWY_ATTR { return Division(a, b).quotient; }),
      row<T, T, T>("fmod", [](T a, T b) HWY_ATTR { return Division(a, b).rest; }),
      row<T, T, T>("floor_divide",
                   [](T a, T b) HWY_ATTR {
                     const Division x(a, b);
                     return x.quotient - x.was_rounded_up;
                   }),
      row<T, T, T>("remainder",
                   [](T a, T b) HWY_ATTR {
                     const Division x(a, b);
                     return x.rest + (x.was_rounded_up * b);
                   }),
      row<T, T, T>("bitwise_right_shift", [](T a, T b) { return a >> b; }),
  };
}

template <class T>
constexpr auto comparison_table() {
  return std::array{
      row<Bool, T, T>("equal", [](T a, T b) { return a == b; }),
      row<Bool, T, T>("not_equal", [](T a, T b) { return a != b; }),
      row<Bool, T, T>("less", [](T a, T b) { return a < b; }),
      row<Bool, T, T>("less_equal", [](T a, T b) { return a <= b; }),
      row<Bool, T>("isnan", [](T a) { return std::not_equal_to{}(a, a); }),
      row<T, Bool, T, T>("where", [](Bool a, T b, T c) { return a != 0 ? b : c; }),
  };
}

template <class T>
VectorCode find_in_tables(std::string_view op_name) {
  VectorCode code;
  const auto search = [&](const auto& table) {
    const auto found = std::ranges::find(table, op_name, &Entry::first);
    if (found != table.end()) code = found->second;
  };
  search(comparison_table<T>());
  if constexpr (std::is_integral_v<T>) {
    search(ring_table<std::make_unsigned_t<T>>());
    search(ordered_table<T>());
  }
  return code;
}

void find_loop(std::string_view op_name, DType dtype, VectorCode& code) {
  const auto consider = [&]<class... T>(T...) {
    ((dtype == dtype_of<T> ? void(code = find_in_tables<T>(op_name)) : void()), ...);
  };
  consider(std::uint8_t{}, std::uint16_t{}, std::uint32_t{}, std::uint64_t{}, std::int8_t{},
           std::int16_t{}, std::int32_t{}, std::int64_t{}, float{}, double{});
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(find_loop);

VectorCode find_loop_code(std::string_view op_name, DType dtype) {
  VectorCode code;
  // As bytes, bools stay 0 or 1 under all ops but these.
  static constexpr auto arithmetic =
      std::to_array<std::string_view>({"add", "subtract", "negative"});
  if (dtype == DType::bool_ && std::ranges::count(arithmetic, op_name) > 0) return code;
  HWY_DYNAMIC_DISPATCH(find_loop)(op_name, dtype == DType::bool_ ? DType::uint8 : dtype, code);
  return code;
}

}  // namespace plait::cpu::simd
#endif
