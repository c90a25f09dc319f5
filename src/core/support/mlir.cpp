#include "core/support/mlir.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace plait::mlir {
namespace {

std::string_view element_type(DType dtype) {
  // In the order of DType.
  static constexpr std::array<std::string_view, 25> spellings{
      "i1",        "ui8",      "ui16",     "ui32",     "ui64",       "i8",     "i16",
      "i32",       "i64",      "f16",      "bf16",     "f32",        "f64",    "i4",
      "ui4",       "i2",       "ui2",      "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ",
      "f8E8M0FNU", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"};
  return spellings.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::string type_of(const Type& type) {
  if (type.kind == Type::Kind::sequence)
    return fmt::format("!plait.sequence<{}>", element_type(type.dtype));
  std::string sizes = type.ranked ? "" : "*x";
  for (const std::int64_t size : type.shape)
    sizes += size == unknown_dim ? "?x" : fmt::format("{}x", size);
  return fmt::format("tensor<{}{}>", sizes, element_type(type.dtype));
}

std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool is_plain = code >= ' ' && code <= '~' && c != '"' && c != '\\';
    literal += is_plain ? std::string(1, c) : fmt::format("\\{:02X}", code);
  }
  return literal + '"';
}

std::string number(Scalar value, DType dtype) {
  if (dtype == DType::bool_) return value.as<bool>() ? "true" : "false";
  if (is_unsigned(dtype)) return fmt::to_string(value.as<std::uint64_t>());
  if (is_integer(dtype)) return fmt::to_string(value.as<std::int64_t>());
  const auto real = value.as<double>();
  if (!std::isfinite(real)) {
    std::uint64_t bits = 0;
    scalar_tensor(real, dtype).copy_to(&bits, dtype);
    return fmt::format("0x{:X}", bits);
  }
  const auto single = static_cast<float>(real);
  std::string text = dtype == DType::float64 ? fmt::to_string(real) : fmt::to_string(single);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string open_main(std::string_view argument_types, std::string_view result_types,
                      std::string_view attributes) {
  return fmt::format(
      "\"builtin.module\"() ({{\n"
      "  \"func.func\"() <{{sym_name = \"main\", function_type = ({}) -> ({}), {}}}> (",
      argument_types, result_types, attributes);
}

}  // namespace plait::mlir
