#include "backends/portable/expression.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "core/support/fail.hpp"

namespace plait::portable {
namespace {

struct Operator {
  std::string_view sign;
  int precedence;
};

/// An operator comes before any that is a prefix of it.
constexpr auto operators = std::to_array<Operator>({
    {"||", 1},
    {"&&", 2},
    {"==", 6},
    {"!=", 6},
    {"<=", 7},
    {">=", 7},
    {"<<", 8},
    {">>", 8},
    {"|", 3},
    {"^", 4},
    {"&", 5},
    {"<", 7},
    {">", 7},
    {"+", 9},
    {"-", 9},
    {"*", 10},
    {"/", 10},
});

class Parser {
 public:
  Parser(std::string_view text, const ExpressionPrinter& printer)
      : rest_(text), printer_(printer) {}

  /// Parses the longest expression whose operators have at least this precedence.
  std::string expression(int precedence) {
    std::string left = operand();
    while (true) {
      const auto* const next = std::ranges::find_if(
          operators, [this](const Operator& each) { return comes(each.sign); });
      if (next == operators.end() || next->precedence < precedence) return left;
      skip(next->sign);
      left = printer_.operation(next->sign, std::array{left, expression(next->precedence + 1)});
    }
  }

  void expect(std::string_view sign) {
    if (sign.empty() ? !rest_.empty() : !skip(sign))
      fail("syntax error in an op's expression at \"{}\"", rest_);
  }

 private:
  bool comes(std::string_view sign) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.starts_with(sign);
  }
  bool skip(std::string_view sign) {
    if (!comes(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  std::string operand() {
    if (skip("-")) return printer_.operation("-", std::array{operand()});
    if (skip("(")) {
      std::string inside = expression(0);
      expect(")");
      return inside;
    }
    const auto* const end =
        std::ranges::find_if(rest_, [](char c) { return !is_in_word(c) && c != '.'; });
    const std::string_view word(rest_.begin(), end);
    if (word.empty()) expect("a value");
    skip(word);
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) return printer_.literal(word);
    if (!skip("(")) return printer_.variable(word);
    std::vector<std::string> arguments{expression(0)};
    while (skip(",")) arguments.push_back(expression(0));
    expect(")");
    return printer_.call(word, arguments);
  }

  std::string_view rest_;
  const ExpressionPrinter& printer_;
};

}  // namespace

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

std::string translate(std::string_view expression, const ExpressionPrinter& printer) {
  Parser parser(expression, printer);
  std::string result = parser.expression(0);
  parser.expect("");
  return result;
}

}  // namespace plait::portable
