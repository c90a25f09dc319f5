#include "core/graph/attributes.hpp"

#include <fmt/format.h>

#include "core/support/names.hpp"

namespace plait {
namespace {

template <class T>
constexpr bool is_other_list =
    std::is_same_v<T, std::vector<double>> || std::is_same_v<T, std::vector<std::string>>;

}  // namespace

Key& Key::operator<<(std::string_view text) {
  *this << text.size();
  bytes_.append(text);
  return *this;
}

Key& Key::operator<<(const std::vector<std::int64_t>& values) {
  return *this << std::string_view(reinterpret_cast<const char*>(values.data()),
                                   values.size() * sizeof(std::int64_t));
}

Key& Key::operator<<(const Attributes& attributes) {
  for (const Attribute& attribute : attributes) {
    *this << attribute.name << attribute.value.index();
    std::visit(
        [this]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, Pending>) {
            *this << value.input;
          } else if constexpr (requires { value.get(); }) {
            *this << value.get();
          } else if constexpr (std::is_same_v<T, Ints>) {
            *this << value.values();
          } else if constexpr (is_other_list<T>) {
            *this << value.size();
            for (const auto& each : value) *this << each;
          } else {
            *this << value;
          }
        },
        attribute.value);
  }
  return *this;
}

std::string to_string(const Attributes& attributes) {
  const auto describe = []<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
      if (value.size() == 1) return fmt::to_string(value[0]);
      return fmt::format("[{}]", fmt::join(value, ", "));
    } else if constexpr (is_other_list<T>) {
      return fmt::format("[{}]", fmt::join(value, ", "));
    } else if constexpr (std::is_same_v<T, Pending>) {
      return fmt::format("input {}", value.input);
    } else if constexpr (fmt::is_formattable<T>::value) {
      return fmt::to_string(value);
    } else {
      return "...";
    }
  };
  return join_strings(attributes, [&](const Attribute& attribute) {
    return fmt::format("{}={}", attribute.name, std::visit(describe, attribute.value));
  });
}

}  // namespace plait
