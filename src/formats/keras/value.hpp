// A Python value, as Keras serialises it: a setting, an argument, or a result of a layer.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/tensor.hpp"

namespace plait::keras {

using Integers = std::vector<std::int64_t>;

/// A tensor that is passed between layers, with its Keras mask.
struct Flow {
  Tensor tensor;
  /// Bools for the leading axes, which are false at padding. Undefined if there is no mask.
  Tensor mask{};
};

/// A reference to an output of a step that has not run yet.
struct Link {
  std::size_t step = 0;
  std::size_t output = 0;
};

/// Immutable, and cheap to copy. An accessor throws if the value is of another kind.
class KerasValue {
 public:
  using List = std::vector<KerasValue>;
  /// In the order in which Keras flattens a dict.
  using Dict = std::map<std::string, KerasValue, std::less<>>;

  /// None.
  KerasValue() = default;
  explicit KerasValue(Scalar number) : held_(number) {}
  explicit KerasValue(std::string text) : held_(std::move(text)) {}
  KerasValue(List items) : held_(std::make_shared<const List>(std::move(items))) {}
  KerasValue(Dict items) : held_(std::make_shared<const Dict>(std::move(items))) {}
  KerasValue(Flow flow) : held_(std::move(flow)) {}
  KerasValue(Tensor x) : KerasValue(Flow{std::move(x)}) {}
  KerasValue(Link link) : held_(link) {}

  [[nodiscard]] bool given() const { return held_.index() != 0; }
  /// `T` is Scalar, std::string, List, Dict, Flow or Link.
  template <class T>
  [[nodiscard]] bool is() const {
    if constexpr (std::is_same_v<T, List> || std::is_same_v<T, Dict>) {
      return std::holds_alternative<std::shared_ptr<const T>>(held_);
    } else {
      return std::holds_alternative<T>(held_);
    }
  }
  /// Python's truth value.
  explicit operator bool() const;
  bool operator==(std::string_view text) const;

  /// An entry of a dict, or else None. Its errors mention `key`.
  KerasValue operator[](std::string_view key) const;
  [[nodiscard]] KerasValue at(std::size_t index) const;

  [[nodiscard]] Scalar scalar() const;
  [[nodiscard]] int integer() const;
  [[nodiscard]] double real() const { return scalar().as<double>(); }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] const List& list() const;
  [[nodiscard]] const Dict& dict() const;
  [[nodiscard]] Flow flow() const;
  [[nodiscard]] Link link() const;

  // These give the fallback for None.
  [[nodiscard]] bool flag(bool fallback) const { return given() ? bool(*this) : fallback; }
  [[nodiscard]] int integer(int fallback) const { return given() ? integer() : fallback; }
  [[nodiscard]] double real(double fallback) const { return given() ? real() : fallback; }
  [[nodiscard]] Integers integers(const Integers& fallback) const {
    return given() ? integers() : fallback;
  }

  /// One integer, or all the integers in nested lists or in a constant tensor.
  [[nodiscard]] Integers integers() const;
  /// A list of sizes, in which None is an unknown size.
  [[nodiscard]] Shape shape() const;
  /// A tensor, a number, or nested lists of them.
  [[nodiscard]] Tensor tensor() const;
  /// As tensor(), but a number stays a number.
  [[nodiscard]] TensorLike operand() const;

  /// The values that are neither lists nor dicts, at any depth.
  [[nodiscard]] List leaves() const;
  /// The same nest of lists and dicts, with `replace` applied to each leaf.
  [[nodiscard]] KerasValue with_leaves(
      const std::function<KerasValue(const KerasValue&)>& replace) const;

  /// A description for messages. Only a number or a string is shown in full.
  [[nodiscard]] std::string spelling() const;

 private:
  template <class T>
  const T& get(std::string_view expected) const;
  [[noreturn]] void refuse(std::string_view expected) const;

  std::variant<std::monostate, Scalar, std::string, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Flow, Link>
      held_;
  std::string key_;
};

/// Parses JSON as Python writes it, with NaN and Infinity. A value that Keras has tagged as a tuple
/// becomes a list, and one tagged as an array becomes a tensor.
KerasValue parse_json(std::string_view text);

}  // namespace plait::keras
