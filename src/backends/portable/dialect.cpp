#include "backends/portable/dialect.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>

#include "backends/portable/expression.hpp"
#include "backends/portable/helpers.hpp"
#include "ops/records.hpp"

namespace plait::portable {
namespace {

using fmt::format;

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

DType register_dtype(DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) >= 32) return gpu::compute_dtype(dtype);
  return is_unsigned(dtype) ? DType::uint32 : DType::int32;
}

class Dialect::Typed final : public ExpressionPrinter {
 public:
  Typed(const Dialect& dialect, DType dtype, const std::array<std::string, 3>& values)
      : dialect_(dialect), dtype_(dtype), values_(values) {}

  [[nodiscard]] std::string literal(std::string_view digits) const override {
    return dialect_.literal(digits, dtype_);
  }
  [[nodiscard]] std::string variable(std::string_view name) const override {
    const std::size_t place =
        name.size() == 1 ? std::string_view("abc").find(name) : values_.size();
    return place < values_.size() ? values_[place] : std::string(name);
  }
  [[nodiscard]] std::string operation(std::string_view sign, Texts operands) const override {
    if (sign == "&&" || sign == "||") return format("({} {} {})", operands[0], sign, operands[1]);
    return dialect_.operation(sign, operands, dtype_);
  }
  [[nodiscard]] std::string call(std::string_view function, Texts arguments) const override {
    const std::string typed = format("{}_{}", function, to_string(dtype_));
    if (!dialect_.functions_.contains(typed) && find_helper(function, dtype_) == nullptr)
      return dialect_.builtin(function, arguments);
    return format("{}({})", typed, fmt::join(arguments, ", "));
  }

 private:
  const Dialect& dialect_;
  DType dtype_;
  const std::array<std::string, 3>& values_;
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
  return translate(expression, Typed(*this, dtype, values));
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

gpu::Dialect::Place Dialect::place() const {
  return {{"(thread % across)", "(thread / across)"},
          {"across", "(threads / across)"},
          {"block_x", "block_y"},
          "blocks_down"};
}

// Not a loop: WGSL's compiler adds a counter to any that might not end, which prevents unrolling.
std::string Dialect::each(int width, Text statements) const {
  std::string text;
  for (int v = 0; v < width; ++v)
    text += format("{{\n  {};\n{}}}\n", constant_index("v", v), statements);
  return text;
}

std::string Dialect::decoded(Text bits, DType dtype) const {
  if (is_floating(dtype)) return format("{}_value({})", to_string(dtype), bits);
  return dtype == DType::bool_ || !is_unsigned(dtype) ? convert(bits, DType::uint32, dtype) : bits;
}

std::string Dialect::encoded(Text value, DType dtype) const {
  if (is_floating(dtype)) return format("{}_bits({})", to_string(dtype), value);
  return convert(value, dtype, bit_width(dtype) == 16 ? DType::uint16 : DType::uint8);
}

std::string Dialect::convert(Text value, DType from, DType to) const {
  if (!has_float64_ && from == DType::float64) {
    const std::string bits = express("narrowed(a, b)", DType::uint32, {value + ".x", value + ".y"});
    return convert(bitcast(bits, DType::float32), DType::float32, to);
  }
  if (!has_float64_ && to == DType::float64) {
    const std::string bits = bitcast(convert(value, from, DType::float32), DType::uint32);
    return pair(express("low_word(a)", DType::uint32, {bits}),
                express("high_word(a)", DType::uint32, {bits}));
  }
  const DType wide = register_dtype(to);
  std::string result =
      register_dtype(from) == wide ? value : cast(value, register_dtype(from), wide);
  if (wide == to) return result;
  if (is_floating(to)) return decoded(encoded(result, to), to);
  return express(format("a << {0} >> {0}", 32 - bit_width(to)), wide, {result});
}

std::string Dialect::op_expression(const Op& op, DType operands, DType result,
                                   const std::array<std::string, 3>& values) const {
  std::array<std::string, 3> numbers = values;
  const DType dtype = operands == DType::bool_ ? DType::uint32 : register_dtype(operands);
  // Only `where` has three operands, and its first stays a condition.
  for (std::size_t i = values[2].empty() ? 0 : 1; operands == DType::bool_ && i < numbers.size();
       ++i) {
    if (!values[i].empty()) numbers[i] = convert(values[i], operands, dtype);
  }
  const std::string value =
      express(gpu::expression_of(op, operands, {"a", "b", "c"}, ""), dtype, numbers);
  // Comparisons are recognised by their dtype rule, which differs from that of arithmetic.
  const bool is_truth = op.dtype != add_op.dtype;
  return is_truth || dtype == result ? value : convert(value, dtype, result);
}

std::string Dialect::as_index(Text value, DType index) const {
  if (index == DType::int64) return value;
  return convert(
      express("pick(a < -0x7fffffff || a > 0x7fffffff, 0x7fffffff, a)", DType::int64, {value}),
      DType::int64, index);
}

std::string Dialect::combine(const gpu::Combination& parts, gpu::Source& source) const {
  const DType dtype = parts.dtype;
  const int width = parts.axis == 0 ? 1 : parts.width;
  // Through NVIDIA's Vulkan, bools do not survive shared memory.
  const DType shared = dtype == DType::bool_ ? DType::uint32 : dtype;
  const std::string pool = format("pool_{}", to_string(shared));
  if (std::ranges::count(source.shared, pool, &gpu::SharedArray::name) == 0)
    source.shared.push_back({pool, shared, source.threads * width});

  const std::string own = parts.axis == 0 ? parts.name : parts.name + "[v]";
  const auto slot = [&](std::string_view lanes_further) {
    return format("{}[v * threads + thread + ({}) * {}]", pool, lanes_further,
                  parts.axis == 0 ? "1" : "across");
  };
  const auto from_slot = [&](std::string_view lanes_further) {
    return shared == dtype ? slot(lanes_further) : convert(slot(lanes_further), shared, dtype);
  };
  const auto take_in = [&](Text other) {
    return format("  {};\n  {} = {};\n", variable(dtype, "other", other), own,
                  op_expression(*parts.op, dtype, dtype, {own, "other"}));
  };
  const auto loop = [&](std::string_view first, std::string_view rest, Text body) {
    return format("for ({}; {}) {{\n{}}}\n", variable(DType::int32, "reach", first), rest, body);
  };
  const std::string publish =
      format("  {} = {};\n", slot("0"), shared == dtype ? own : convert(own, dtype, shared));
  const std::string wait = barrier() + '\n';

  std::string text;
  const std::string neighbour = parts.axis == 0 ? exchanged(own, "reach", dtype) : "";
  if (!neighbour.empty())
    text = loop("1", "reach < lanes && reach < subgroup_size; reach *= 2", take_in(neighbour));
  const std::string halving =
      format("if (lane < reach) {{\n{}}}\n", each(width, take_in(from_slot("reach")) + publish));
  return text + wait + each(width, publish) + wait +
         loop("lanes / 2",
              format("reach >= {}; reach /= 2", neighbour.empty() ? "1" : "subgroup_size"),
              halving + wait) +
         each(width, format("  {} = {};\n", own, from_slot("-lane")));
}

}  // namespace plait::portable
