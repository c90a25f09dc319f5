#include <fmt/format.h>

#include "backends/gpu/schedule.hpp"
#include "backends/opencl/api.hpp"

namespace plait::opencl {
namespace {

using fmt::format;
using gpu::Parameter;
using portable::register_dtype;

constexpr std::string_view functions = R"(
float float16_value(uint bits) {
  const ushort stored = bits;
  return vload_half(0, (const half*)&stored);
}

uint float16_bits(float x) {
  ushort stored;
  vstore_half_rte(x, 0, (half*)&stored);
  return stored;
}

float bfloat16_value(uint bits) { return as_float(bits << 16); }

uint bfloat16_bits(float x) {
  const uint word = as_uint(x);
  return isnan(x) ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}

ulong power(ulong base, ulong exponent) {
  ulong result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

void add_to_float32(volatile global float* to, float x) {
  volatile global uint* word = (volatile global uint*)to;
  for (uint seen = *word, before = ~seen; seen != before;) {
    before = seen;
    seen = atomic_cmpxchg(word, before, as_uint(as_float(before) + x));
  }
}

#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
void add_to_float64(volatile global double* to, double x) {
  volatile global ulong* word = (volatile global ulong*)to;
  for (ulong seen = *word, before = ~seen; seen != before;) {
    before = seen;
    seen = atom_cmpxchg(word, before, as_ulong(as_double(before) + x));
  }
}

// Whoever makes the low word overflow carries.
void add_to_words(volatile global uint* to, ulong x) {
  const uint before = atomic_add(to, (uint)x);
  atomic_add(to + 1, (uint)((before + x) >> 32));
}
)";

class OpenClDialect final : public portable::Dialect {
 public:
  explicit OpenClDialect(bool has_float64) : Dialect(functions, has_float64) {}

 private:
  /// The type of an element in memory.
  [[nodiscard]] std::string_view stored_type(DType dtype) const {
    // In the order of DType.
    constexpr std::array<std::string_view, 13> types{"uchar",  "uchar", "ushort", "uint", "ulong",
                                                     "char",   "short", "int",    "long", "ushort",
                                                     "ushort", "float", "double"};
    return dtype == DType::float64 && !has_float64() ? "uint2"
                                                     : types.at(static_cast<std::size_t>(dtype));
  }
  [[nodiscard]] std::string_view type(DType dtype) const {
    return dtype == DType::bool_ ? "int" : stored_type(register_dtype(dtype));
  }
  static bool is_coded(DType dtype) { return is_floating(dtype) && bit_width(dtype) < 32; }
  [[nodiscard]] std::string from_memory(Text element, DType dtype) const {
    if (dtype == DType::bool_) return format("({} != 0)", element);
    return is_coded(dtype) ? decoded(element, dtype) : format("(({}){})", type(dtype), element);
  }
  [[nodiscard]] std::string to_memory(Text value, DType dtype) const {
    return is_coded(dtype) ? encoded(value, dtype) : value;
  }

  [[nodiscard]] DType field_dtype(const Parameter& parameter) const override {
    if (parameter.use != Parameter::Use::number) return DType::int64;
    return parameter.dtype == DType::bool_ ? DType::int32 : register_dtype(parameter.dtype);
  }

  [[nodiscard]] std::string program(const gpu::Source& source) const override {
    std::string fields;
    std::string buffers;
    std::string opening;
    for (const auto& [name, dtype, length, has_quads, is_atomic] : source.shared)
      opening += format("  local {}{} {}[{}];\n", type(dtype), has_quads ? "4" : "", name, length);
    for (const Parameter& parameter : source.parameters) {
      const auto& [name, dtype, use, width] = parameter;
      fields += format("  {} {};\n", type(field_dtype(parameter)), name);
      if (use == Parameter::Use::number) {
        opening += format("  const {0} {1} = numbers.{1};\n", type(dtype), name);
      } else {
        buffers += format("global {}* {}, ", stored_type(dtype), name);
        opening += format("  {0} += numbers.{0};\n", name);
      }
    }
    constexpr std::string_view frame = R"(typedef struct {{
{0}}} Numbers;

kernel __attribute__((reqd_work_group_size({1}, 1, 1)))
void plait_kernel({2}Numbers numbers) {{
{3}  const int thread = get_local_id(0), threads = {1};
  const int block_x = get_group_id(0), block_y = get_group_id(1), blocks_down = get_num_groups(1);
{4}}}
)";
    return format("{}#define pick(condition, yes, no) ((condition) ? (yes) : (no))\n{}",
                  has_float64() ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "",
                  linked(format(frame, fields, source.threads, buffers, opening, source.body)));
  }

  [[nodiscard]] std::string variable(DType dtype, std::string_view name,
                                     std::string_view value) const override {
    return format("{} {} = {}", type(dtype), name, value);
  }
  [[nodiscard]] std::string array(DType dtype, std::string_view name, int width) const override {
    return format("{} {}[{}]", type(dtype), name, width);
  }
  [[nodiscard]] std::string constant_index(std::string_view name, int value) const override {
    return format("const int {} = {}", name, value);
  }
  [[nodiscard]] std::string signature(Text name, std::string_view parameters,
                                      DType dtype) const override {
    return format("{0} {1}({0} {2})", type(dtype), name,
                  fmt::join(parameters, format(", {} ", type(dtype))));
  }
  [[nodiscard]] std::string shared_atomic(bool adds, Text element, Text value) const override {
    return format("atomic_{}(&{}, {})", adds ? "add" : "xchg", element, value);
  }
  [[nodiscard]] std::string barrier() const override { return "barrier(CLK_LOCAL_MEM_FENCE);"; }
  [[nodiscard]] std::string quad(const std::array<std::string, 4>& parts) const override {
    return format("(float4)({})", fmt::join(parts, ", "));
  }
  [[nodiscard]] std::string quad_variable(std::string_view name, Text value) const override {
    return format("float4 {} = {}", name, value);
  }

  [[nodiscard]] std::string literal(std::string_view digits, DType dtype) const override {
    if (!is_floating(dtype)) return format("(({}){})", type(dtype), digits);
    return format("{}{}{}", digits, digits.find('.') == std::string_view::npos ? ".0" : "",
                  dtype == DType::float32 ? "f" : "");
  }
  [[nodiscard]] std::string operation(std::string_view sign, Texts operands,
                                      DType /*dtype*/) const override {
    return operands.size() == 1 ? format("(-{})", operands[0])
                                : format("({} {} {})", operands[0], sign, operands[1]);
  }
  [[nodiscard]] std::string builtin(std::string_view name, Texts arguments) const override {
    return format("{}({})", name, fmt::join(arguments, ", "));
  }
  [[nodiscard]] std::string cast(Text value, DType /*from*/, DType to) const override {
    return to == DType::bool_ ? format("({} != 0)", value) : format("(({})({}))", type(to), value);
  }
  [[nodiscard]] std::string bitcast(Text value, DType to) const override {
    return format("as_{}({})", type(to), value);
  }
  [[nodiscard]] std::string pair(Text low, Text high) const override {
    return format("(uint2)({}, {})", low, high);
  }

  [[nodiscard]] std::string load(const Parameter& buffer, Text at) const override {
    return from_memory(format("{}[{}]", buffer.name, at), buffer.dtype);
  }
  [[nodiscard]] std::string store(const Parameter& buffer, Text at, Text value) const override {
    return format("{}[{}] = {};", buffer.name, at, to_memory(value, buffer.dtype));
  }
  [[nodiscard]] bool moves_vectors(DType dtype, int /*width*/) const override {
    return dtype != DType::float64 || has_float64();
  }
  [[nodiscard]] std::string vector_type(const Parameter& buffer) const {
    return format("{}{}", stored_type(buffer.dtype), buffer.width);
  }
  /// OpenCL aligns a vector to its whole size, which may be more than the schedule promises.
  static bool is_aligned(const Parameter& buffer) {
    return byte_size(buffer.dtype, buffer.width) <= gpu::vector_bytes;
  }
  [[nodiscard]] std::string load_vector(const Parameter& buffer, Text at,
                                        std::string_view array) const override {
    const std::string whole =
        is_aligned(buffer)
            ? format("*(global {}*)({} + ({}))", vector_type(buffer), buffer.name, at)
            : format("vload{}(0, {} + ({}))", buffer.width, buffer.name, at);
    std::string text = format("const {} whole = {};\n", vector_type(buffer), whole);
    for (int v = 0; v < buffer.width; ++v)
      text += format("{}[{}] = {};\n", array, v, from_memory(format("whole.s{}", v), buffer.dtype));
    return text;
  }
  [[nodiscard]] std::string store_vector(const Parameter& buffer, Text at,
                                         std::string_view array) const override {
    std::vector<std::string> parts(buffer.width);
    for (int v = 0; v < buffer.width; ++v)
      parts[v] = to_memory(format("{}[{}]", array, v), buffer.dtype);
    const std::string whole = format("({})({})", vector_type(buffer), fmt::join(parts, ", "));
    return is_aligned(buffer)
               ? format("*(global {}*)({} + ({})) = {};", vector_type(buffer), buffer.name, at,
                        whole)
               : format("vstore{}({}, 0, {} + ({}));", buffer.width, whole, buffer.name, at);
  }
  [[nodiscard]] std::string atomic_add(const Parameter& buffer, Text at,
                                       Text value) const override {
    const std::string to = format("{} + ({})", buffer.name, at);
    if (is_floating(buffer.dtype))
      return format("add_to_{}({}, {});", to_string(buffer.dtype), to, value);
    if (bit_width(buffer.dtype) == 32) return format("atomic_add({}, {});", to, value);
    return format("add_to_words((global uint*)({}), {});", to, value);
  }
  [[nodiscard]] std::string report(const Parameter& buffer, Text index, Text size) const override {
    return format("{0}[0] = {1};\n{0}[1] = {2};", buffer.name, index, size);
  }
};

}  // namespace

std::unique_ptr<portable::Dialect> make_dialect(bool has_float64) {
  return std::make_unique<OpenClDialect>(has_float64);
}

}  // namespace plait::opencl
