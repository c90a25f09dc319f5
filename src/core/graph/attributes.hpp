// A node's attributes. They are plain data, so comparing, hashing and printing are written once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

struct Dag;

/// An integer attribute that is not known yet: it is the value of one of the node's last inputs.
struct Pending {
  std::size_t input = 0;
  bool operator==(const Pending&) const = default;
};

/// Integers, bools and enums are all stored as lists of integers. `Ints` is never stored: apply()
/// turns it into a list or a Pending. The void pointer is for a user's own function.
using AttributeValue =
    std::variant<std::vector<std::int64_t>, double, std::string, std::vector<double>,
                 std::vector<std::string>, std::shared_ptr<const Dag>, std::shared_ptr<const void>,
                 Pending, Ints>;

template <class T>
concept IntegerLike = std::is_integral_v<T> || std::is_enum_v<T>;

struct Attribute {
  /// `key` must outlive the node, as a literal does.
  template <class T>
  Attribute(std::string_view key, T setting) : name(key) {
    if constexpr (IntegerLike<T>) {
      value = std::vector{static_cast<std::int64_t>(setting)};
    } else if constexpr (std::is_floating_point_v<T>) {
      value = static_cast<double>(setting);
    } else {
      value.emplace<T>(std::move(setting));
    }
  }

  std::string_view name;
  AttributeValue value;
};

using Attributes = std::vector<Attribute>;

/// Serialises values into a byte string, for use as a cache key.
class Key {
 public:
  template <class T>
    requires std::is_scalar_v<T>
  Key& operator<<(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);  // NOLINT(*-sizeof-*)
    return *this;
  }
  Key& operator<<(std::string_view text);
  Key& operator<<(const char* text) { return *this << std::string_view(text); }
  Key& operator<<(const std::vector<std::int64_t>& values);
  Key& operator<<(const Attributes& attributes);

  [[nodiscard]] const std::string& str() const { return bytes_; }

 private:
  std::string bytes_;
};

/// "axis=-1, eps=1e-05"
std::string to_string(const Attributes& attributes);

}  // namespace plait
