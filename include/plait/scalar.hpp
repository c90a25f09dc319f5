#pragma once

#include <cstdint>
#include <variant>

#include "plait/dtype.hpp"

namespace plait {

/// A plain number: a bool, an integer or a float. It has no width, so it never widens the dtype of
/// a tensor that it is combined with.
class Scalar {
 public:
  Scalar() = default;
  template <Arithmetic T>
  Scalar(T value) {
    if constexpr (std::is_same_v<T, bool>) {
      value_ = value;
    } else if constexpr (std::is_floating_point_v<T>) {
      value_ = static_cast<double>(value);
    } else {
      value_ = static_cast<std::int64_t>(value);
    }
  }

  /// The dtype that the number takes when it stands alone: bool, int64 or float32.
  [[nodiscard]] DType dtype() const {
    if (std::holds_alternative<double>(value_)) return DType::float32;
    return std::holds_alternative<bool>(value_) ? DType::bool_ : DType::int64;
  }
  /// The value, converted to T.
  template <Arithmetic T>
  [[nodiscard]] T as() const {
    return std::visit([](auto value) { return static_cast<T>(value); }, value_);
  }

 private:
  std::variant<std::int64_t, double, bool> value_;
};

}  // namespace plait
