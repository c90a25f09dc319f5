// Helpers that build an entry of the scalar table. An entry gives its arithmetic as one lambda of
// one to three operands, its expression in GPU source, and its derivative.
#pragma once

#include <type_traits>

#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {

Shape broadcast_inputs(const Call& call);
DType scalar_dtype(const Call& call);
Tensors scalar_gradient(const Call& call, const Tensor& dy);
void scalar_reference(const Call& call, const Tensor& result);

using Derivative = decltype(ScalarRule::derivative);

/// Wraps a stateless lambda as the three-operand function that ScalarRule stores. It computes in
/// `As`.
template <class T, class As = T, class Lambda>
constexpr auto function_of(Lambda /*lambda*/) -> T (*)(T, T, T) {
  return [](T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
    if constexpr (std::is_invocable_v<Lambda, As>) {
      return static_cast<T>(Lambda{}(static_cast<As>(a)));
    } else if constexpr (std::is_invocable_v<Lambda, As, As>) {
      return static_cast<T>(Lambda{}(static_cast<As>(a), static_cast<As>(b)));
    } else {
      return static_cast<T>(Lambda{}(static_cast<As>(a), static_cast<As>(b), static_cast<As>(c)));
    }
  };
}

/// A function of real numbers. With no derivative, its gradient is zero.
constexpr Op real_row(std::string_view name, auto lambda, std::string_view spelling,
                      Derivative derivative = nullptr) {
  return {.name = name,
          .dtype = scalar_dtype,
          .shape = broadcast_inputs,
          .gradient = scalar_gradient,
          .reference = scalar_reference,
          .scalar = {
              .real = function_of<double>(lambda), .spelling = spelling, .derivative = derivative}};
}

/// Arithmetic on any number. Integers are computed unsigned, so that they wrap around.
constexpr Op ring_row(std::string_view name, auto lambda, std::string_view spelling,
                      Derivative derivative) {
  Op op = real_row(name, lambda, spelling, derivative);
  op.scalar.integer = function_of<std::int64_t, std::uint64_t>(lambda);
  return op;
}

/// A function of any number whose result depends on signedness.
constexpr Op ordered_row(std::string_view name, auto lambda, std::string_view spelling,
                         Derivative derivative = nullptr, std::string_view integer_spelling = {}) {
  Op op = real_row(name, lambda, spelling, derivative);
  op.scalar.integer = function_of<std::int64_t>(lambda);
  op.scalar.natural = function_of<std::uint64_t>(lambda);
  op.scalar.integer_spelling = integer_spelling;
  return op;
}

/// A function of any number with a bool result.
constexpr Op predicate_row(std::string_view name, auto lambda, std::string_view spelling) {
  Op op = ordered_row(name, lambda, spelling);
  op.dtype = [](const Call&) { return DType::bool_; };
  return op;
}

/// The promoted dtype of two operands. A plain number promotes only a tensor of a lower kind (bool
/// < integer < float).
DType common_dtype(const TensorLike& a, const TensorLike& b);
Tensor as_tensor(const TensorLike& operand, DType dtype);
/// Applies a scalar op to two operands in their common dtype.
Tensor apply_binary(const Op& op, const TensorLike& a, const TensorLike& b);

}  // namespace plait
