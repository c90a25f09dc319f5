// The scalar table defines its ops as C expressions. Not every language has those operators for
// every type, so an expression is parsed, and a dialect prints each part in its own syntax.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace plait::portable {

/// All values in an expression have one type, except for the results of comparisons.
class ExpressionPrinter {
 public:
  ExpressionPrinter() = default;
  ExpressionPrinter(const ExpressionPrinter&) = delete;
  ExpressionPrinter& operator=(const ExpressionPrinter&) = delete;
  virtual ~ExpressionPrinter() = default;

  [[nodiscard]] virtual std::string literal(std::string_view digits) const = 0;
  [[nodiscard]] virtual std::string variable(std::string_view name) const = 0;
  /// With one operand, `sign` is a minus.
  [[nodiscard]] virtual std::string operation(std::string_view sign,
                                              std::span<const std::string> operands) const = 0;
  [[nodiscard]] virtual std::string call(std::string_view function,
                                         std::span<const std::string> arguments) const = 0;
};

std::string translate(std::string_view expression, const ExpressionPrinter& printer);

/// Whether a name or a number may contain this character.
bool is_in_word(char letter);

}  // namespace plait::portable
