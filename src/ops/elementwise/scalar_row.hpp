// How a row of the scalar table is written. A row gives its arithmetic as one lambda of one to
// three operands, its spelling for GPUs, and its derivative.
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

/// A stateless lambda as the function of three operands that ScalarRule holds. It computes in `As`.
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

/// A function of any number for which the sign matters.
constexpr Op ordered_row(std::string_view name, auto lambda, std::string_view spelling,
                         Derivative derivative = nullptr, std::string_view integer_spelling = {}) {
  Op op = real_row(name, lambda, spelling, derivative);
  op.scalar.integer = function_of<std::int64_t>(lambda);
  op.scalar.natural = function_of<std::uint64_t>(lambda);
  op.scalar.integer_spelling = integer_spelling;
  return op;
}

/// A question about any number.
constexpr Op predicate_row(std::string_view name, auto lambda, std::string_view spelling) {
  Op op = ordered_row(name, lambda, spelling);
  op.dtype = [](const Call&) { return DType::bool_; };
  return op;
}

/// The dtype in which two operands meet. A plain number only widens a tensor of a lesser kind.
DType common_dtype(const TensorLike& a, const TensorLike& b);
Tensor as_tensor(const TensorLike& operand, DType dtype);
/// Calls a row on two operands, in their common dtype.
Tensor apply_binary(const Op& op, const TensorLike& a, const TensorLike& b);

}  // namespace plait
