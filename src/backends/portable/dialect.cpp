#include "backends/portable/dialect.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/records.hpp"

namespace plait::portable {

using fmt::format;

DType register_dtype(DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) >= 32) return gpu::compute_dtype(dtype);
  return is_unsigned(dtype) ? DType::uint32 : DType::int32;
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
