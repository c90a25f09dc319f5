// The scalar table defines its ops as C expressions. Not every language has those operators for
// every type, so an expression is parsed, and a dialect prints each part in its own syntax. The
// functions that it calls are then linked into the program.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <ranges>
#include <set>

#include "backends/portable/dialect.hpp"
#include "core/support/fail.hpp"

namespace plait::portable {
namespace {

using fmt::format;

/// A function that the scalar table calls and C lacks, written once for all dialects and types.
struct Helper {
  std::string_view name;
  /// One letter for each parameter.
  std::string_view parameters;
  /// Assignments of the form `name = expression`, and then the result.
  std::vector<std::string_view> steps;
};

/// Python rounds a quotient down, and C toward zero. This takes the remainder and the divisor.
const Helper rounded_up{"rounded_up", "ab", {"pick(a < 0 && b > 0 || a > 0 && b < 0, 1, 0)"}};

const std::vector<Helper> for_integers{
    rounded_up,
    {"plait_idiv", "ab", {"pick(b == 0, 0, pick(b < 0 && b == -1, -a, a / b))"}},
    {"plait_imod", "ab", {"pick(b == 0, 0, a - plait_idiv(a, b) * b)"}},
    {"plait_floor_divide", "ab", {"plait_idiv(a, b) - rounded_up(plait_imod(a, b), b)"}},
    {"plait_remainder", "ab", {"rest = plait_imod(a, b)", "rest + rounded_up(rest, b) * b"}},
    {"plait_ipow", "ab", {"pick(b < 0, pick(a == 1 || a == -1, power(a, b & 1), 0), power(a, b))"}},

    // From the low and the high word of a float64 to the bits of a float32, and back. A value that
    // is subnormal as a float32 becomes zero.
    {"narrowed",
     "ab",
     {"scale = b >> 20 & 2047", "digits = (b & 0xfffff) << 3 | a >> 29",
      "carry = (a & 0x1fffffff) + (digits & 1) + 0xfffffff >> 29",
      "huge = pick(scale == 2047 && (digits | a) != 0, 0x7fc00000, 0x7f800000)",
      "usual = (scale - 896 << 23) + digits + carry",
      "b & 0x80000000 | pick(scale <= 896, 0, pick(scale > 1150, huge, usual))"}},
    {"low_word", "a", {"pick((a & 0x7f800000) == 0, 0, a << 29)"}},
    {"high_word",
     "a",
     {"scale = a >> 23 & 255", "top = pick(scale == 255, 2047, scale + 896) << 20",
      "a & 0x80000000 | pick(scale == 0, 0, top | a >> 3 & 0xfffff)"}},
};

const std::vector<Helper> for_floats{
    rounded_up,
    {"plait_floor_divide",
     "ab",
     {"rest = fmod(a, b)", "whole = rint((a - rest) / b) - rounded_up(rest, b)",
      "pick(b == 0, a / b, pick(whole == 0, copysign(0, a / b), whole))"}},
    {"plait_remainder",
     "ab",
     {"rest = fmod(a, b)",
      "pick(rest == 0, copysign(0, b), pick(rounded_up(rest, b) == 1, rest + b, rest))"}},
    // Winitzki's estimate is good to three digits, and each of Halley's steps triples those.
    {"erfinv",
     "a",
     {"y = fabs(a)", "w = -log((1 - y) * (1 + y))", "t = 4.33 - w / 2",
      "x = sqrt(fabs(w) / 0.147 / (sqrt(t * t + w / 0.147) + t))",
      "copysign(pick(y == 1, 1 / (1 - y), nearer_erf(nearer_erf(nearer_erf(x, y), y), y)), a)"}},
    {"nearer_erf",
     "xy",
     {"miss = pick(y < 0.5, erf(x) - y, 1 - y - erfc(x))",
      "change = miss / (1.1283791670955126 * exp(-x * x))", "x - change / (1 + x * change)"}},
};

/// Null if there is none for this dtype.
const Helper* find_helper(std::string_view name, DType dtype) {
  const std::vector<Helper>& helpers = is_floating(dtype) ? for_floats : for_integers;
  const auto found = std::ranges::find(helpers, name, &Helper::name);
  return found != helpers.end() ? &*found : nullptr;
}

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

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

constexpr std::array register_dtypes{DType::float32, DType::float64, DType::int32,
                                     DType::uint32,  DType::int64,   DType::uint64};

/// The functions that `code` calls: the names that a bracket follows, outside comments.
std::vector<std::string_view> calls_in(std::string_view code) {
  std::vector<std::string_view> names;
  for (std::size_t start = 0, i = 0; i < code.size(); ++i) {
    if (code.substr(i).starts_with("//")) i = code.find('\n', i);
    if (code[i] == '(' && i > start) names.push_back(code.substr(start, i - start));
    if (!is_in_word(code[i])) start = i + 1;
  }
  return names;
}

}  // namespace

/// All values in an expression have one dtype, except for the results of comparisons.
struct Dialect::Parser {
  const Dialect& dialect;
  DType dtype;
  const std::array<std::string, 3>& values;
  std::string_view rest;

  /// Parses the longest expression whose operators have at least this precedence.
  std::string expression(int precedence) {
    std::string left = operand();
    while (true) {
      const auto* const next = std::ranges::find_if(
          operators, [this](const Operator& each) { return comes(each.sign); });
      if (next == operators.end() || next->precedence < precedence) return left;
      const std::string_view sign = next->sign;
      skip(sign);
      const std::string right = expression(next->precedence + 1);
      left = sign == "&&" || sign == "||" ? format("({} {} {})", left, sign, right)
                                          : dialect.operation(sign, std::array{left, right}, dtype);
    }
  }

  std::string operand() {
    if (skip("-")) return dialect.operation("-", std::array{operand()}, dtype);
    if (skip("(")) {
      std::string inside = expression(0);
      expect(")");
      return inside;
    }
    const auto* const end =
        std::ranges::find_if(rest, [](char c) { return !is_in_word(c) && c != '.'; });
    const std::string_view word(rest.begin(), end);
    if (word.empty()) expect("a value");
    skip(word);
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) return dialect.literal(word, dtype);
    if (skip("(")) return call(word);
    return word == "a" || word == "b" || word == "c" ? values[word[0] - 'a'] : std::string(word);
  }

  std::string call(std::string_view function) {
    std::vector<std::string> arguments{expression(0)};
    while (skip(",")) arguments.push_back(expression(0));
    expect(")");
    const std::string typed = format("{}_{}", function, to_string(dtype));
    if (!dialect.functions_.contains(typed) && find_helper(function, dtype) == nullptr)
      return dialect.builtin(function, arguments);
    return format("{}({})", typed, fmt::join(arguments, ", "));
  }

  bool comes(std::string_view sign) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    return rest.starts_with(sign);
  }
  bool skip(std::string_view sign) {
    if (!comes(sign)) return false;
    rest.remove_prefix(sign.size());
    return true;
  }
  void expect(std::string_view sign) {
    if (sign.empty() ? !rest.empty() : !skip(sign))
      fail("syntax error in an op's expression at \"{}\"", rest);
  }
};

Dialect::Dialect(std::string_view functions, bool has_float64) : has_float64_(has_float64) {
  for (const auto part : std::views::split(functions, std::string_view("\n\n"))) {
    const std::string_view definition(part.begin(), part.end());
    if (const auto names = calls_in(definition); !names.empty())
      functions_.emplace(names[0], definition);
  }
}

std::string Dialect::express(std::string_view expression, DType dtype,
                             const std::array<std::string, 3>& values) const {
  Parser parser{*this, dtype, values, expression};
  std::string result = parser.expression(0);
  parser.expect("");
  return result;
}

std::string Dialect::definition_of(std::string_view name) const {
  if (const auto own = functions_.find(name); own != functions_.end())
    return std::string(own->second);
  const std::size_t end = name.rfind('_');
  const auto* const dtype = std::ranges::find(register_dtypes, name.substr(end + 1),
                                              [](DType each) { return to_string(each); });
  const Helper* helper =
      dtype != register_dtypes.end() ? find_helper(name.substr(0, end), *dtype) : nullptr;
  if (helper == nullptr) return {};
  std::string text = signature(std::string(name), helper->parameters, *dtype) + " {\n";
  const auto translated = [&](std::string_view step) {
    return express(step, *dtype, {"a", "b", "c"});
  };
  for (const std::string_view step : std::span(helper->steps).first(helper->steps.size() - 1)) {
    const std::size_t equals = step.find(" = ");
    text += format("  {};\n",
                   variable(*dtype, step.substr(0, equals), translated(step.substr(equals + 3))));
  }
  return text + format("  return {};\n}}", translated(helper->steps.back()));
}

std::string Dialect::linked(Text code) const {
  std::string functions;
  std::set<std::string, std::less<>> seen;
  const std::function<void(std::string_view)> link = [&](std::string_view user) {
    for (const std::string_view name : calls_in(user)) {
      if (!seen.emplace(name).second) continue;
      const std::string definition = definition_of(name);
      link(definition);
      if (!definition.empty()) functions += definition + "\n\n";
    }
  };
  link(code);
  return functions + code;
}

}  // namespace plait::portable
