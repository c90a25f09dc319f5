// WGSL's buffers hold 32-bit words. So a smaller element is extracted from its word, and is written
// back with atomics, since its neighbours belong to other threads.
#include "backends/webgpu/dialect.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace plait::webgpu {
namespace {

using fmt::format;
using gpu::Parameter;
using portable::register_dtype;
using Use = Parameter::Use;

bool is_wide(DType dtype) { return bit_width(dtype) == 64; }
int bits_in(DType dtype) { return 8 * static_cast<int>(byte_size(dtype)); }

std::string_view type(DType dtype) {
  switch (register_dtype(dtype)) {
    case DType::bool_:
      return "bool";
    case DType::float32:
      return "f32";
    case DType::int32:
      return "i32";
    case DType::uint32:
      return "u32";
    default:
      return "vec2u";
  }
}

std::string_view all_functions() {
  static const std::string all = format("{}\n{}", integer_functions, float_functions);
  return all;
}

std::string wide_operation(std::string_view sign, const std::string& a, const std::string& b,
                           DType dtype) {
  static const std::map<std::string_view, std::string_view> patterns{
      {"+", "add64({0}, {1})"},      {"-", "subtract64({0}, {1})"}, {"*", "multiply64({0}, {1})"},
      {"/", "divide_{2}({0}, {1})"}, {"<<", "left64({0}, {1})"},    {">>", "right_{2}({0}, {1})"},
      {"<", "less_{2}({0}, {1})"},   {">=", "!less_{2}({0}, {1})"}, {">", "less_{2}({1}, {0})"},
      {"<=", "!less_{2}({1}, {0})"}, {"==", "all({0} == {1})"},     {"!=", "any({0} != {1})"}};
  const auto found = patterns.find(sign);
  if (found == patterns.end()) return format("({} {} {})", a, sign, b);
  return format(fmt::runtime(found->second), a, b, to_string(dtype));
}

class WgslDialect final : public portable::Dialect {
 public:
  explicit WgslDialect(Features features) : Dialect(all_functions(), false), features_(features) {}

 private:
  [[nodiscard]] bool is_native_half(const Parameter& buffer) const {
    return features_.float16 && buffer.dtype == DType::float16 && buffer.width == 1;
  }
  [[nodiscard]] bool is_atomic(const Parameter& buffer) const {
    const bool shares_words = bits_in(buffer.dtype) * buffer.width < 32 && !is_native_half(buffer);
    return buffer.use == Use::summed || (buffer.use == Use::written && shares_words);
  }
  /// The words in an item of the buffer's array.
  static int words_in(const Parameter& buffer) {
    return std::clamp(bits_in(buffer.dtype) * buffer.width / 32, 1, 4);
  }
  [[nodiscard]] std::string item_type(const Parameter& buffer) const {
    if (is_atomic(buffer)) return "atomic<u32>";
    if (is_native_half(buffer)) return "f16";
    return words_in(buffer) == 1 ? "u32" : format("vec{}u", words_in(buffer));
  }
  static std::string element(const Parameter& buffer, Text at) {
    return format("u32(numbers.{} + {})", buffer.name, at);
  }
  /// The item that holds an element, or the item that is `further` items after it.
  static std::string item(const Parameter& buffer, Text at, int further = 0) {
    return format("{}[{} / {}u + {}u]", buffer.name, element(buffer, at),
                  32 * words_in(buffer) / bits_in(buffer.dtype), further);
  }
  static std::string bit_of(const Parameter& buffer, Text at) {
    return format("({} * {}u % 32u)", element(buffer, at), bits_in(buffer.dtype));
  }

  /// Extracts an element of at most 32 bits, which starts at `bit` of `word`.
  [[nodiscard]] std::string from_word(Text word, Text bit, DType dtype) const {
    if (bits_in(dtype) == 32) return bitcast(word, dtype);
    return decoded(format("extractBits({}, {}, {}u)", word, bit, bits_in(dtype)), dtype);
  }
  [[nodiscard]] std::string to_bits(Text value, DType dtype) const {
    if (is_wide(dtype)) return value;
    return bits_in(dtype) == 32 ? bitcast(value, DType::uint32) : encoded(value, dtype);
  }

  [[nodiscard]] DType field_dtype(const Parameter& parameter) const override {
    return parameter.use != Use::number || parameter.dtype == DType::bool_
               ? DType::int32
               : register_dtype(parameter.dtype);
  }

  [[nodiscard]] std::string program(const gpu::Source& source) const override {
    std::string fields;
    std::string globals;
    std::string opening;
    int bindings = 0;
    bool uses_f16 = false;
    for (const Parameter& parameter : source.parameters) {
      const std::string& name = parameter.name;
      fields += format("  {}: {},\n", name, type(field_dtype(parameter)));
      if (parameter.use == Use::number) {
        const std::string field = "numbers." + name;
        opening += format("  let {} = {};\n", name,
                          parameter.dtype == DType::bool_ ? field + " != 0" : field);
        continue;
      }
      uses_f16 |= is_native_half(parameter);
      globals += format("@group(0) @binding({}) var<storage, read_write> {}: array<{}>;\n",
                        bindings++, name, item_type(parameter));
    }
    for (const auto& [name, dtype, length, has_quads, is_atomic] : source.shared)
      globals += format("var<workgroup> {}: array<{}, {}>;\n", name,
                        has_quads ? "vec4f" : (is_atomic ? "atomic<i32>" : type(dtype)), length);
    const bool has_subgroups = source.body.find("subgroup_size") != std::string::npos;
    if (has_subgroups) opening += "  let subgroup_size = i32(members);\n";

    // A launch has few blocks along each axis, so the x axis continues along z.
    constexpr std::string_view frame = R"(struct Numbers {{
{0}}}
{1}@group(0) @binding({2}) var<uniform> numbers: Numbers;
const threads: i32 = {3};

@compute @workgroup_size({3})
fn plait_kernel(@builtin(local_invocation_index) own: u32, @builtin(workgroup_id) group: vec3u,
                @builtin(num_workgroups) groups: vec3u{4}) {{
{5}  let thread = i32(own);
  let block_x = i32(group.x + group.z * groups.x);
  let block_y = i32(group.y);
  let blocks_down = i32(groups.y);
{6}}}
)";
    return format("{}{}", uses_f16 ? "enable f16;\n" : "",
                  linked(format(frame, fields, globals, bindings, source.threads,
                                has_subgroups ? ", @builtin(subgroup_size) members: u32" : "",
                                opening, source.body)));
  }

  [[nodiscard]] std::string variable(DType dtype, std::string_view name,
                                     std::string_view value) const override {
    return format("var {}: {} = {}", name, type(dtype), value);
  }
  [[nodiscard]] std::string array(DType dtype, std::string_view name, int width) const override {
    return format("var {}: array<{}, {}>", name, type(dtype), width);
  }
  [[nodiscard]] std::string constant_index(std::string_view name, int value) const override {
    return format("const {}: i32 = {}", name, value);
  }
  [[nodiscard]] std::string signature(Text name, std::string_view parameters,
                                      DType dtype) const override {
    return format("fn {1}({2}: {0}) -> {0}", type(dtype), name,
                  fmt::join(parameters, format(": {}, ", type(dtype))));
  }
  [[nodiscard]] std::string shared_atomic(bool adds, Text element, Text value) const override {
    return format("atomic{}(&{}, {})", adds ? "Add" : "Exchange", element, value);
  }
  [[nodiscard]] std::string barrier() const override { return "workgroupBarrier();"; }
  [[nodiscard]] std::string quad(const std::array<std::string, 4>& parts) const override {
    return format("vec4f({})", fmt::join(parts, ", "));
  }
  [[nodiscard]] std::string quad_variable(std::string_view name, Text value) const override {
    return format("var {}: vec4f = {}", name, value);
  }
  [[nodiscard]] std::string exchanged(Text value, Text mask, DType dtype) const override {
    if (!features_.subgroups || dtype == DType::bool_) return {};
    return format("subgroupShuffleXor({}, u32({}))", value, mask);
  }

  [[nodiscard]] std::string literal(std::string_view digits, DType dtype) const override {
    return is_wide(dtype) ? format("vec2u({}u, 0u)", digits)
                          : format("{}{}", digits, type(dtype)[0]);
  }
  [[nodiscard]] std::string operation(std::string_view sign, Texts operands,
                                      DType dtype) const override {
    Text a = operands.front();
    Text b = operands.back();
    if (operands.size() == 1) {
      if (is_wide(dtype)) return format("negate64({})", a);
      return dtype == DType::uint32 ? format("negate32({})", a) : format("(-{})", a);
    }
    if (is_wide(dtype)) return wide_operation(sign, a, b, dtype);
    if (sign == "<<" || sign == ">>") return format("({} {} u32({}))", a, sign, b);
    if (is_floating(dtype) && a == b) {
      // A compiler of WGSL may simplify these as if there were no NaN and no infinity.
      if (sign == "==" || sign == "!=") return format("(is_nan({}) == {})", a, sign == "!=");
      if (sign == "-") return format("select(not_a_number(), 0f, is_finite({}))", a);
      if (sign == "/") return format("select(not_a_number(), 1f, is_finite({0}) & ({0} != 0f))", a);
    }
    // NVIDIA's compiler turns a choice between two numbers into their maximum, which drops a NaN.
    if (is_floating(dtype) && (sign[0] == '<' || sign[0] == '>'))
      return format("(({1} {0} {2}) & !is_nan({1}) & !is_nan({2}))", sign, a, b);
    if (sign == "!=") return format("!({} == {})", a, b);
    return format("({} {} {})", a, sign, b);
  }
  [[nodiscard]] std::string builtin(std::string_view name, Texts arguments) const override {
    if (name == "pick")
      return format("select({}, {}, {})", arguments[2], arguments[1], arguments[0]);
    static const std::map<std::string_view, std::string_view> renamed{
        {"fabs", "abs"}, {"rint", "round"}, {"rsqrt", "inverseSqrt"}};
    return format("{}({})", renamed.contains(name) ? renamed.at(name) : name,
                  fmt::join(arguments, ", "));
  }
  [[nodiscard]] std::string cast(Text value, DType from, DType to) const override {
    if (to == DType::bool_) return operation("!=", std::array{value, literal("0", from)}, from);
    if (is_wide(from) == is_wide(to)) return format("{}({})", type(to), value);
    if (is_floating(to)) return format("{}_as_float({})", to_string(from), value);
    if (is_wide(from)) return format("{}(({}).x)", type(to), value);
    if (is_floating(from)) return format("float_as_64({})", value);
    return from == DType::int32 ? format("extended({})", value)
                                : pair(format("u32({})", value), "0u");
  }
  [[nodiscard]] std::string bitcast(Text value, DType to) const override {
    return format("bitcast<{}>({})", type(to), value);
  }
  [[nodiscard]] std::string pair(Text low, Text high) const override {
    return format("vec2u({}, {})", low, high);
  }

  [[nodiscard]] std::string load(const Parameter& buffer, Text at) const override {
    if (is_native_half(buffer)) return format("f32({}[{}])", buffer.name, element(buffer, at));
    if (is_wide(buffer.dtype)) return item(buffer, at);
    return from_word(
        is_atomic(buffer) ? format("atomicLoad(&{})", item(buffer, at)) : item(buffer, at),
        bit_of(buffer, at), buffer.dtype);
  }

  [[nodiscard]] std::string store(const Parameter& buffer, Text at, Text value) const override {
    if (is_native_half(buffer)) {
      // WGSL may round either way, so it gets a number that needs no rounding.
      return format("{}[{}] = f16({});", buffer.name, element(buffer, at),
                    convert(value, DType::float32, DType::float16));
    }
    const std::string bits = to_bits(value, buffer.dtype);
    if (!is_atomic(buffer)) return format("{} = {};", item(buffer, at), bits);
    return format("atomicAnd(&{0}, ~({1}u << {2}));\natomicOr(&{0}, {3} << {2});", item(buffer, at),
                  (1U << bits_in(buffer.dtype)) - 1, bit_of(buffer, at), bits);
  }

  [[nodiscard]] bool moves_vectors(DType dtype, int width) const override {
    return bits_in(dtype) * width >= 32;
  }

  [[nodiscard]] std::string load_vector(const Parameter& buffer, Text at,
                                        std::string_view array) const override {
    const int bits = bits_in(buffer.dtype);
    const int words = words_in(buffer);
    std::string text;
    for (int v = 0; v < buffer.width; ++v) {
      const int word = v * bits / 32;
      const std::string whole = format("whole{}", word / words);
      if (v * bits % (32 * words) == 0)
        text += format("let {} = {};\n", whole, item(buffer, at, word / words));
      const std::string part =
          words == 1 ? whole
                     : format("{}.{}", whole,
                              std::string_view("xyzw").substr(word % words, bits == 64 ? 2 : 1));
      text +=
          format("{}[{}] = {};\n", array, v,
                 bits == 64 ? part : from_word(part, format("{}u", v * bits % 32), buffer.dtype));
    }
    return text;
  }

  [[nodiscard]] std::string store_vector(const Parameter& buffer, Text at,
                                         std::string_view array) const override {
    const int bits = bits_in(buffer.dtype);
    const int per_item = 32 * words_in(buffer) / bits;
    std::string text;
    for (int first = 0; first < buffer.width; first += per_item) {
      std::string parts;
      for (int v = first; v < first + per_item; ++v) {
        const std::string part = to_bits(format("{}[{}]", array, v), buffer.dtype);
        const int bit = v * bits % 32;
        parts += bit > 0 ? format(" | ({} << {}u)", part, bit)
                         : format("{}{}", v > first ? ", " : "", part);
      }
      text +=
          format("{} = {}({});\n", item(buffer, at, first / per_item), item_type(buffer), parts);
    }
    return text;
  }

  [[nodiscard]] std::string atomic_add(const Parameter& buffer, Text at,
                                       Text value) const override {
    constexpr std::string_view by_exchange = R"(var seen = atomicLoad(&{0}[{1}]);
loop {{
  let tried = atomicCompareExchangeWeak(&{0}[{1}], seen, bitcast<u32>(bitcast<f32>(seen) + {2}));
  if (tried.exchanged) {{ break; }}
  seen = tried.old_value;
}})";
    // The thread that overflows the low word adds the carry.
    constexpr std::string_view by_words = R"(let before = atomicAdd(&{0}[{1} * 2u], {2}.x);
atomicAdd(&{0}[{1} * 2u + 1u], add64(vec2u(before, 0u), {2}).y);)";
    if (is_floating(buffer.dtype))
      return format(by_exchange, buffer.name, element(buffer, at), value);
    if (is_wide(buffer.dtype)) return format(by_words, buffer.name, element(buffer, at), value);
    return format("atomicAdd(&{}[{}], u32({}));", buffer.name, element(buffer, at), value);
  }

  [[nodiscard]] std::string report(const Parameter& buffer, Text index, Text size) const override {
    return format("{} = {};\n{} = {};", item(buffer, "0"), index, item(buffer, "1"), size);
  }

  Features features_;
};

}  // namespace

std::unique_ptr<portable::Dialect> make_dialect(Features features) {
  return std::make_unique<WgslDialect>(features);
}

}  // namespace plait::webgpu
