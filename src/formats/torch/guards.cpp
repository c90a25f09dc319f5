#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "formats/common/open_sizes.hpp"
#include "formats/torch/passes.hpp"

namespace plait::torch {
namespace {

Tensor as_double(const Tensor& x) { return astype(x, DType::float64); }
Tensor as_integer(const Tensor& x) { return astype(x, DType::int64); }

struct Operator {
  std::string_view token;
  /// A greater one binds more tightly.
  int precedence;
  Tensor (*function)(const TensorLike&, const TensorLike&);
};

constexpr int not_precedence = 3;
constexpr int sign_precedence = 10;

/// A token is listed before any shorter token that is its prefix.
constexpr auto operators = std::to_array<Operator>({
    {"or", 1, logical_or},
    {"and", 2, logical_and},
    {"==", 4, equal},
    {"!=", 4, not_equal},
    {"<=", 4, less_equal},
    {">=", 4, greater_equal},
    {"<", 4, less},
    {">", 4, greater},
    {"|", 5, bitwise_or},
    {"^", 6, bitwise_xor},
    {"&", 7, bitwise_and},
    {"+", 8, add},
    {"-", 8, subtract},
    {"**", 11, pow},
    {"*", 9, multiply},
    {"//", 9, floor_divide},
    {"/", 9, divide},
    {"%", 9, remainder},
});

Tensor call_function(std::string_view name, const Tensors& arguments) {
  static const std::map<std::string_view, Tensor (*)(const Tensor&)> functions{
      {"abs", abs},
      {"torch.sym_float", as_double},
      {"math.trunc", as_integer},
      {"math.floor", [](const Tensor& x) { return as_integer(floor(x)); }},
      {"math.ceil", [](const Tensor& x) { return as_integer(ceil(x)); }},
      {"round", [](const Tensor& x) { return as_integer(round(x)); }},
      {"math.sqrt", [](const Tensor& x) { return sqrt(as_double(x)); }},
      {"math.log2", [](const Tensor& x) { return log2(as_double(x)); }},
  };
  if (name == "max") return max(stack(arguments));
  if (name == "min") return min(stack(arguments));
  if (!functions.contains(name) || arguments.size() != 1) fail("it calls {}()", name);
  return functions.at(name)(arguments.front());
}

/// Evaluates the Python that PyTorch prints for a condition on sizes: "L['x'].size()[0] % 4 == 0".
class Evaluator {
 public:
  Evaluator(const Program& program, const Tensors& inputs, std::string_view code)
      : program_(program), inputs_(inputs), rest_(code), unshown_(code) {}

  /// Empty if the guard involves an undefined input.
  std::optional<Guard> run() && {
    const Tensor holds = expression();
    if (!rest_.empty()) fail("it goes on with \"{}\"", rest_);
    if (lacks_input_) return std::nullopt;
    return Guard{holds, shown_.append(unshown_)};
  }

 private:
  static constexpr int deepest = 100;

  bool peek(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.starts_with(token);
  }
  bool accept(std::string_view token) {
    const bool found = peek(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail(R"(it has "{}" in the place of "{}")", rest_, token);
  }
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view identifier() {
    const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    return take(std::ranges::find_if_not(rest_, is_letter) - rest_.begin());
  }

  Tensor expression() {
    Tensor value = operation(0);
    if (!accept("if ")) return value;
    const Tensor condition = operation(0);
    expect("else ");
    return where(condition, value, nested([&] { return expression(); }));
  }

  template <class Parse>
  Tensor nested(const Parse& parse) {
    if (++depth_ > deepest) fail("it nests more than {} deep", deepest);
    Tensor value = parse();
    --depth_;
    return value;
  }

  /// An operand, and all the operators after it that bind more tightly than `outer`.
  Tensor operation(int outer) {
    return nested([&] {
      for (Tensor value = operand();;) {
        const auto* next =
            std::ranges::find_if(operators, [&](const Operator& op) { return peek(op.token); });
        if (next == operators.end() || next->precedence <= outer) return value;
        expect(next->token);
        const Tensor right = operation(next->precedence - int{next->token == "**"});
        value = next->function(next->token == "/" ? as_double(value) : value, right);
      }
    });
  }

  Tensor operand() {
    if (accept("not ")) return logical_not(operation(not_precedence));
    if (accept("-")) return -operation(sign_precedence);
    if (accept("True")) return scalar_tensor(true, DType::bool_);
    if (accept("False")) return scalar_tensor(false, DType::bool_);
    if (accept("math.inf")) return scalar_tensor(HUGE_VAL, DType::float64);
    if (peek("L[")) return size();
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_.front())) != 0)
      return number();
    const std::string_view function = take(rest_.find('('));
    expect("(");
    Tensors arguments{expression()};
    while (accept(",")) arguments.push_back(expression());
    expect(")");
    return function.empty() ? arguments.front() : call_function(function, arguments);
  }

  Tensor number() {
    std::int64_t whole = 0;
    double real = 0;
    const char* first = std::to_address(rest_.begin());
    const char* last = first + rest_.size();
    const auto as_whole = std::from_chars(first, last, whole);
    const char* end = std::from_chars(first, last, real).ptr;
    take(end - first);
    return as_whole.ptr == end && as_whole.ec == std::errc() ? int64_tensor(whole)
                                                             : scalar_tensor(real, DType::float64);
  }

  /// Parses "L['images'][0].size()[2]", or a reference to an integer input.
  Tensor size() {
    shown_ += unshown_.substr(0, unshown_.size() - rest_.size());
    expect("L");
    std::string path;
    while (!peek(".size()") && (peek("[") || peek("."))) {
      if (!path.empty()) path += '_';
      if (accept(".")) {
        path += identifier();
        continue;
      }
      expect("[");
      const std::string_view end = accept("'") ? "']" : "]";
      path += take(rest_.find(end));
      expect(end);
    }
    const std::size_t input = input_at(path);
    shown_ += program_.inputs[input].name;
    unshown_ = rest_;

    const Tensor& x = inputs_[input];
    lacks_input_ |= !x.defined();
    if (!accept(".size()[")) return x.defined() ? x : int64_tensor(1);
    const int axis = number().item<int>();
    expect("]");
    return x.defined() ? extent(x, axis) : int64_tensor(1);
  }

  /// The input that a path refers to. A strict export numbers its inputs. For **kwargs, the path
  /// has a prefix that the input's name lacks.
  [[nodiscard]] std::size_t input_at(const std::string& path) const {
    std::optional<std::size_t> keyword;
    std::size_t count = 0;
    for (std::size_t i = 0; i < program_.inputs.size(); ++i) {
      const auto& [role, name] = program_.inputs[i];
      if (role != Port::Role::user) continue;
      if (path == name || path == fmt::format("flat_args_{}", count++)) return i;
      if (path.ends_with("_" + name) &&
          (!keyword || name.size() > program_.inputs[*keyword].name.size()))
        keyword = i;
    }
    if (!keyword) fail("there is no input \"{}\"", path);
    return *keyword;
  }

  const Program& program_;
  const Tensors& inputs_;
  std::string_view rest_;
  /// The readable form of the guard so far, and the code that is still to be converted.
  std::string shown_;
  std::string_view unshown_;
  int depth_ = 0;
  bool lacks_input_ = false;
};

/// Axes that share a torch.export.Dim, or derive from one, have no guard in the file.
std::vector<Guard> relations_between_sizes(const Program& program, const Tensors& inputs) {
  std::vector<Guard> guards;
  std::map<std::string, std::pair<Tensor, std::string>> first_of;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& declared = program.block.inputs[i].declared;
    if (!declared || !inputs[i].defined()) continue;
    for (int axis = 0; axis < std::ssize(declared->sizes); ++axis) {
      const OpenSize& size = declared->sizes[axis];
      if (size.symbol.empty()) continue;
      Tensor value = extent(inputs[i], axis);
      std::string text = fmt::format("{}.size()[{}]", program.inputs[i].name, axis);
      if (size.offset != 0) {
        value = value - size.offset;
        text = fmt::format("({} - {})", text, size.offset);
      }
      if (size.factor != 1) {
        guards.push_back(
            {remainder(value, size.factor) == 0, fmt::format("{} % {} == 0", text, size.factor)});
        value = floor_divide(value, size.factor);
        text = fmt::format("{} // {}", text, size.factor);
      }
      if (const auto [first, is_new] = first_of.try_emplace(size.symbol, value, text); !is_new) {
        const auto& [other, other_text] = first->second;
        guards.push_back({other == value, fmt::format("{} == {}", other_text, text)});
      }
    }
  }
  return guards;
}

}  // namespace

std::vector<Guard> guards_of(const Program& program, const Tensors& inputs) {
  std::vector<Guard> guards = relations_between_sizes(program, inputs);
  for (const std::string& code : program.guards) {
    // Guards on an input's memory layout do not matter, since a Model cannot observe it.
    if (code.find(".stride()") != code.npos || code.find(".storage_offset()") != code.npos)
      continue;
    try {
      if (std::optional<Guard> guard = Evaluator(program, inputs, code).run())
        guards.push_back(std::move(*guard));
    } catch (const Error& error) {
      fail("the guard {} cannot be checked: {}", code, error.what());
    }
  }
  return guards;
}

}  // namespace plait::torch
