#include "backends/gpu/writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace plait::gpu {

using fmt::format;
using Kind = Instruction::Kind;
using Use = Parameter::Use;

std::string expression_of(const Op& op, DType operands, const std::array<std::string, 3>& values,
                          std::string_view type) {
  const ScalarRule& rule = op.scalar;
  const bool special = !is_floating(operands) && !rule.integer_spelling.empty();
  return format(fmt::runtime(special ? rule.integer_spelling : rule.spelling),
                fmt::arg("a", values[0]), fmt::arg("b", values[1]), fmt::arg("c", values[2]),
                fmt::arg("t", type));
}

Program Writer::finish() const {
  return {.source = dialect_.program(source_), .parameters = source_.parameters};
}

Parameter Writer::parameter(const Parameter& wanted, Argument argument) {
  if (std::ranges::count(source_.parameters, wanted.name, &Parameter::name) == 0) {
    source_.parameters.push_back(wanted);
    arguments_.push_back(argument);
  }
  return wanted;
}

std::string Writer::number(const std::string& name, Scalar value, DType dtype) {
  return parameter({name, compute_dtype(dtype)}, {.value = bits_of(value, dtype)}).name;
}

std::string Writer::number(const std::string& name, std::int64_t value) {
  return number(name, value, geometry_.index_dtype);
}

std::string Writer::constant(int id) {
  return number(format("c{}", id), code_[id].value, code_[id].dtype);
}

Parameter Writer::buffer(int access, Use use, int width) {
  const auto& [buffer, dtype, offset, strides] = kernel_.accesses[access];
  return parameter({format("p{}", access), dtype, use, width},
                   {buffer, offset * static_cast<std::int64_t>(byte_size(dtype))});
}

bool Writer::is_array(int id) const {
  return code_[id].kind != Kind::constant &&
         (kernel_.schedule != Kernel::Schedule::rows || code_[id].varies);
}

std::string Writer::convert(const std::string& value, DType from, DType to) const {
  if (from == to) return value;
  // A GPU saturates floats that it converts to narrow integers, where the CPU wraps around.
  if (is_floating(from) && is_integer(to) && bit_width(to) < 64)
    return convert(convert(value, from, DType::int64), DType::int64, to);
  return dialect_.convert(value, from, to);
}

std::string Writer::use(int id) const {
  return id < 0 ? "" : format("r{}{}", id, is_array(id) ? "[v]" : "");
}

std::string Writer::position(const Strides& strides, std::string_view name, Axes axes, bool at_v) {
  std::vector<std::string> terms;
  for (std::size_t axis = axes.first; axis < axes.end; ++axis) {
    if (!geometry_.is_universal && (strides[axis] == 0 || kernel_.extent[axis] == 1)) continue;
    std::string term =
        at_v && axis == geometry_.vector_axis ? format("(i{} + v)", axis) : format("i{}", axis);
    if (geometry_.is_universal || strides[axis] != 1)
      term += format(" * {}", number(format("{}_{}", name, axis), strides[axis]));
    terms.push_back(std::move(term));
  }
  return terms.empty() ? "0" : format("{}", fmt::join(terms, " + "));
}

std::string Writer::address(int access, bool at_v) {
  // What is constant along a row is addressed outside the loop, where reduced axes have no index.
  const Strides& strides = kernel_.accesses[access].strides;
  bool varies = false;
  for (std::size_t axis = kernel_.kept_axes; axis < strides.size(); ++axis)
    varies |= strides[axis] != 0 && kernel_.extent[axis] != 1;
  return position(strides, format("s{}", access), {0, varies ? strides.size() : kernel_.kept_axes},
                  at_v);
}

void Writer::line(std::string_view text) {
  for (const auto part : std::views::split(text, '\n')) {
    if (part.empty()) continue;
    source_.body.append(2 * static_cast<std::size_t>(depth_), ' ')
        .append(part.data(), part.size()) += '\n';
  }
}

void Writer::block(std::string_view head, const std::function<void()>& inside) {
  line(head.empty() ? "{" : format("{} {{", head));
  ++depth_;
  inside();
  --depth_;
  line("}");
}

void Writer::variable(DType dtype, std::string_view name, std::string_view value) {
  line(dialect_.variable(compute_dtype(dtype), name, value) + ';');
}

void Writer::index(std::string_view name, std::string_view value) {
  variable(geometry_.index_dtype, name, value);
}

void Writer::array(DType dtype, std::string_view name, int width) {
  line(dialect_.array(compute_dtype(dtype), name, width) + ';');
}

void Writer::each(bool vector, const std::function<void()>& inside) {
  if (!vector) return block("", inside);
  std::string before = std::exchange(source_.body, {});
  const int depth = std::exchange(depth_, 1);
  inside();
  depth_ = depth;
  const std::string statements = std::exchange(source_.body, std::move(before));
  line(dialect_.each(geometry_.width, statements));
}

void Writer::define(int id, std::string_view value) {
  const std::string name = format("r{}", id);
  if (!is_array(id)) return variable(code_[id].dtype, name, value);
  array(code_[id].dtype, name, geometry_.width);
  if (!value.empty()) each(true, [&] { line(format("{}[v] = {};", name, value)); });
}

/// A division takes about twenty instructions, and multiplying by the reciprocal takes three. With
/// a dividend below 2³¹, a reciprocal of 32 bits gives the exact quotient.
std::string Writer::quotient(const std::string& dividend, const std::string& divisor,
                             std::int64_t value) {
  if (geometry_.index_dtype != DType::int32 || dialect_.high_product().empty())
    return format("({}) / {}", dividend, divisor);
  const std::uint64_t size = std::max<std::int64_t>(value, 1);
  const int shift = std::bit_width(size - 1);
  const auto reciprocal =
      static_cast<std::int64_t>(((std::uint64_t{1} << (31 + shift)) + size - 1) / size);
  const std::string factor = number(divisor + "_reciprocal", reciprocal, DType::uint32);
  return format("{}(2U * ({}), {}) >> {}", dialect_.high_product(), dividend, factor,
                number(divisor + "_shift", shift));
}

void Writer::unravel(std::string point, Axes axes, bool in_vectors) {
  for (std::size_t axis = axes.end; axis-- > axes.first;) {
    const int width = in_vectors && axis == geometry_.vector_axis ? geometry_.width : 1;
    std::string place = point;
    if (axis > axes.first) {
      const std::string size =
          number(format("{}{}", in_vectors ? "n" : "length", axis), kernel_.extent[axis] / width);
      index(format("above{}", axis), quotient(point, size, kernel_.extent[axis] / width));
      place = format("{} - above{} * {}", point, axis, size);
      point = format("above{}", axis);
    }
    index(format("i{}", axis), width > 1 ? format("({}) * {}", place, width) : place);
  }
}

/// Defines `found`, and `moved`, the elements by which the index of `id` moves an address.
void Writer::look_up(int id, bool at_v) {
  const auto& [access, length, stride, wraps, is_safe] = code_[id].index;
  const std::string size = number(format("size{}", id), length);
  variable(DType::int64, "given",
           convert(dialect_.load(buffer(access, Use::read, 1), address(access, at_v)),
                   kernel_.accesses[access].dtype, DType::int64));
  index("index", dialect_.as_index("given", geometry_.index_dtype));
  if (wraps && !is_safe) line(format("index += pick(index < 0, {}, 0);", size));
  variable(DType::bool_, "found", format("index >= 0 && index < {}", size));
  index("moved", format("pick(found, index, 0) * {}", number(format("step{}", id), stride)));
  if (code_[id].kind == Kind::put || is_safe) return;
  block("if (!found)", [&] {
    line(dialect_.report(parameter({"bad_index", DType::int64, Use::report}, {Argument::bad_index}),
                         "given", convert(size, geometry_.index_dtype, DType::int64)));
  });
}

/// Defines `found`, if the access has bounds.
bool Writer::test_bounds(int access, bool at_v) {
  std::vector<std::string> tests;
  for (std::size_t i = 0; i < kernel_.bounds.size(); ++i) {
    const Bound& bound = kernel_.bounds[i];
    if (bound.access != access) continue;
    const std::string name = format("b{}", i);
    const std::string start = number(name + "_start", bound.start);
    index(name,
          format("{} + {}", start, position(bound.steps, name, {0, bound.steps.size()}, at_v)));
    tests.push_back(format("{0} >= 0 && {0} < {1}", name, number(name + "_size", bound.size)));
  }
  if (!tests.empty()) variable(DType::bool_, "found", format("{}", fmt::join(tests, " && ")));
  return !tests.empty();
}

bool Writer::moves_vector(int id) const {
  const Instruction& instruction = code_[id];
  const Instruction::Index& lookup = instruction.index;
  const Access& access = kernel_.accesses[instruction.access];
  const std::size_t axis = geometry_.vector_axis;
  const auto cuts_vector = [&](const Bound& bound) {
    return bound.access == instruction.access && bound.steps[axis] != 0;
  };
  return is_array(id) && std::ranges::none_of(kernel_.bounds, cuts_vector) &&
         is_vector_access(access, axis, geometry_.width) &&
         dialect_.moves_vectors(access.dtype, geometry_.width) &&
         (lookup.access < 0 || (kernel_.accesses[lookup.access].strides[axis] == 0 &&
                                lookup.stride % geometry_.width == 0));
}

void Writer::load(int id) {
  const Instruction& instruction = code_[id];
  const bool gather = instruction.kind == Kind::gather;
  const bool vector = moves_vector(id);
  const bool at_v = is_array(id) && !vector;
  const Parameter from = buffer(instruction.access, Use::read, vector ? geometry_.width : 1);
  const std::string at = address(instruction.access, at_v) + (gather ? " + moved" : "");
  const DType dtype = compute_dtype(instruction.dtype);
  const auto assign = [&](const std::string& element) {
    line(format("{} = {};", use(id), convert(element, compute_dtype(from.dtype), dtype)));
  };

  const bool is_padded = std::ranges::count(kernel_.bounds, instruction.access, &Bound::access) > 0;
  define(id, is_padded || gather || !is_array(id) ? constant(id) : "");
  each(at_v, [&] {
    if (gather) look_up(id, at_v);
    block(gather || test_bounds(instruction.access, at_v) ? "if (found)" : "", [&] {
      if (!vector) return assign(dialect_.load(from, at));
      array(from.dtype, "elements", geometry_.width);
      line(dialect_.load_vector(from, at, "elements"));
      each(true, [&] { assign("elements[v]"); });
    });
  });
}

void Writer::compute(int id) {
  const Instruction& instruction = code_[id];
  const auto [a, b, c] = instruction.operands;
  const DType dtype = instruction.dtype;
  if (instruction.kind == Kind::constant) {
    define(id, constant(id));
  } else if (instruction.kind == Kind::cast) {
    define(id, convert(use(a), compute_dtype(code_[a].dtype), dtype));
  } else if (instruction.kind == Kind::scalar) {
    // The first operand of `where` is its condition.
    const DType operands = compute_dtype(code_[b >= 0 ? b : a].dtype);
    define(id, dialect_.op_expression(*instruction.op, operands, compute_dtype(dtype),
                                      {use(a), use(b), use(c)}));
  } else {
    load(id);
  }
}

void Writer::write(int id) {
  const Instruction& instruction = code_[id];
  const int access = instruction.access;
  const int operand = instruction.operands[0];
  const DType stored = kernel_.accesses[access].dtype;
  const std::string value =
      convert(use(operand), compute_dtype(code_[operand].dtype), compute_dtype(stored));
  if (instruction.kind == Kind::store && moves_vector(id)) {
    return block("", [&] {
      array(stored, "elements", geometry_.width);
      each(true, [&] { line(format("elements[v] = {};", value)); });
      line(dialect_.store_vector(buffer(access, Use::written, geometry_.width),
                                 address(access, false), "elements"));
    });
  }
  each(is_array(id), [&] {
    const std::string at = address(access, is_array(id));
    if (instruction.kind == Kind::store)
      return line(dialect_.store(buffer(access, Use::written, 1), at, value));
    look_up(id, is_array(id));
    block("if (found)", [&] {
      line(instruction.kind == Kind::put
               ? dialect_.store(buffer(access, Use::written, 1), at + " + moved", value)
               : dialect_.atomic_add(buffer(access, Use::summed, 1), at + " + moved", value));
    });
  });
}

}  // namespace plait::gpu
