#include "core/tensor/convert.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>

#include "core/tensor/float16.hpp"
#include "core/tensor/narrow.hpp"

namespace plait {
namespace {

struct Bool {
  std::uint8_t byte;
};
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// In the order of DType.
using Elements =
    std::tuple<Bool, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::int8_t,
               std::int16_t, std::int32_t, std::int64_t, Float16, BFloat16, float, double>;
constexpr std::size_t dtype_count = std::tuple_size_v<Elements>;

template <class T>
T unpack(T value) {
  return value;
}
bool unpack(Bool value) { return value.byte != 0; }
float unpack(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }
float unpack(Float16 value) { return float16_to_float(value.bits); }

/// Drops the low `count` bits, rounding to the nearest even.
std::uint32_t shift_rounded(std::uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

std::uint16_t float16_bits(float value) {
  const float magnitude = std::abs(value);
  std::uint32_t bits = 0;
  if (std::isnan(value)) {
    bits = 0x7E00U;
  } else if (magnitude >= 0x1p16F) {
    bits = 0x7C00U;
  } else if (magnitude < 0x1p-14F) {
    bits = static_cast<std::uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    bits = shift_rounded(std::bit_cast<std::uint32_t>(magnitude) - (112U << 23U), 13);
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000U : 0U));
}

template <class To, class From>
To pack(From value) {
  if constexpr (std::is_same_v<To, Bool>) {
    return {value != From{}};
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {float16_bits(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto real = static_cast<float>(value);
    if (std::isnan(real)) return {0x7FC0U};
    return {static_cast<std::uint16_t>(shift_rounded(std::bit_cast<std::uint32_t>(real), 16))};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves these cases undefined.
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, To, std::int64_t>;
    if (std::isnan(value)) return 0;
    if (value <= From{-0x1p63}) return static_cast<To>(std::numeric_limits<std::int64_t>::min());
    if (value < 0) return static_cast<To>(static_cast<std::int64_t>(value));
    constexpr Wide largest = std::numeric_limits<Wide>::max();
    return static_cast<To>(value >= static_cast<From>(largest) ? largest
                                                               : static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To, class Change>
void for_each_element(const std::byte* source, auto source_step, std::byte* destination,
                      auto destination_step, std::int64_t count, Change change) {
  for (std::int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, source + (i * source_step * std::int64_t{sizeof(From)}), sizeof value);
    const To result = change(value);
    std::memcpy(destination + (i * destination_step * std::int64_t{sizeof(To)}), &result,
                sizeof result);
  }
}

/// Whether all these floats are within the range of int32.
bool fit_int32(const std::byte* floats, std::int64_t count) {
  int misfits = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    float value = 0;
    std::memcpy(&value, floats + (i * sizeof value), sizeof value);
    misfits |= static_cast<int>(!(std::abs(value) < 0x1p31F));
  }
  return misfits == 0;
}

// The compiler vectorises a loop that has constant steps and no branches.
template <class From, class To>
void convert_run(const std::byte* source, std::int64_t source_step, std::byte* destination,
                 std::int64_t destination_step, std::int64_t count) {
  constexpr std::integral_constant<std::int64_t, 1> one;
  const auto exactly = [](From value) { return pack<To>(unpack(value)); };
  if (source_step != 1 || destination_step != 1) {
    return for_each_element<From, To>(source, source_step, destination, destination_step, count,
                                      exactly);
  }
  if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    const auto quickly = [](float value) {
      return static_cast<To>(static_cast<std::int32_t>(value));
    };
    if (fit_int32(source, count))
      return for_each_element<From, To>(source, one, destination, one, count, quickly);
  }
  for_each_element<From, To>(source, one, destination, one, count, exactly);
}

constexpr auto converters = []<std::size_t... Pair>(std::index_sequence<Pair...>) {
  return std::array{&convert_run<std::tuple_element_t<Pair / dtype_count, Elements>,
                                 std::tuple_element_t<Pair % dtype_count, Elements>>...};
}(std::make_index_sequence<dtype_count * dtype_count>{});

void convert_narrow(const std::byte* source, DType from, std::byte* destination, DType to) {
  if (from == to) {
    *destination = *source;
    return;
  }
  const double number = is_narrow(from) ? format_of(from).decode(std::to_integer<unsigned>(*source))
                                        : load_scalar(source, from).as<double>();
  if (is_narrow(to)) {
    *destination = std::byte{exact_code(number, to)};
  } else {
    store_scalar(number, destination, to);
  }
}

}  // namespace

double largest_finite(DType dtype) {
  if (dtype == DType::float16) return unpack(Float16{0x7BFF});
  if (dtype == DType::bfloat16) return unpack(BFloat16{0x7F7F});
  return dtype == DType::float32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

void convert(const std::byte* source, DType from, std::int64_t source_step, std::byte* destination,
             DType to, std::int64_t destination_step, std::int64_t count) {
  if (count == 0) return;
  if (from == to && source_step == 1 && destination_step == 1) {
    std::memmove(destination, source, byte_size(to, count));
    return;
  }
  if (is_narrow(from) || is_narrow(to)) {
    for (std::int64_t i = 0; i < count; ++i) {
      convert_narrow(source + (i * source_step * bit_width(from) / 8), from,
                     destination + (i * destination_step * bit_width(to) / 8), to);
    }
    return;
  }
  converters[(static_cast<std::size_t>(from) * dtype_count) + static_cast<std::size_t>(to)](
      source, source_step, destination, destination_step, count);
}

void convert(const std::byte* source, DType from, const Shape& shape, const Strides& strides,
             std::byte* destination, DType to) {
  const std::int64_t count = element_count(shape);
  // The inner axes that form one evenly spaced run are converted by one call.
  std::size_t outer = shape.size();
  std::int64_t run = 1;
  std::int64_t step = 1;
  for (; outer > 0 && (run == 1 || shape[outer - 1] == 1 || strides[outer - 1] == run * step);
       --outer) {
    if (run == 1) step = strides[outer - 1];
    run *= shape[outer - 1];
  }
  const auto element = static_cast<std::int64_t>(byte_size(from));
  std::vector<std::int64_t> position(outer, 0);
  std::int64_t offset = 0;
  for (std::int64_t done = 0; done < count; done += run) {
    convert(source + (offset * element), from, step, destination + byte_size(to, done), to, 1, run);
    for (std::size_t axis = outer; axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(position[axis], 0);
    }
  }
}

Scalar load_scalar(const std::byte* source, DType dtype) {
  Scalar result;
  with_wide_type(dtype, [&]<class T>(T value) {
    convert(source, dtype, 1, reinterpret_cast<std::byte*>(&value), dtype_of<T>, 1, 1);
    result = dtype == DType::bool_ ? Scalar(value != 0) : Scalar(value);
  });
  return result;
}

void store_scalar(Scalar value, std::byte* destination, DType dtype) {
  with_wide_type(value.dtype(), [&]<class T>(T wide) {
    wide = value.as<T>();
    convert(reinterpret_cast<const std::byte*>(&wide), dtype_of<T>, 1, destination, dtype, 1, 1);
  });
}

}  // namespace plait
