// Reads the JSON of torch.export's schema 8.
#include "formats/torch/program.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "core/support/fail.hpp"
#include "formats/common/elements.hpp"
#include "formats/common/json.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;
using Role = Port::Role;

constexpr std::int64_t schema_version = 8;

std::int64_t integer_in(const Json& json) {
  if (!json.is_number_integer()) fail("it is damaged: {} stands for an integer", json.type_name());
  return json.get<std::int64_t>();
}

double real_in(const Json& json) {
  if (json == "NaN") return NAN;
  if (json == "Infinity") return HUGE_VAL;
  return json == "-Infinity" ? -HUGE_VAL : json.get<double>();
}

/// Null if the field is missing or null.
const Json* field(const Json& json, const char* name) {
  const auto found = json.find(name);
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

const Json::array_t& list_in(const Json& json) { return json.get_ref<const Json::array_t&>(); }

/// A union is an object of one field.
const Json::object_t::value_type& choice_in(const Json& json) {
  const auto& fields = json.get_ref<const Json::object_t&>();
  if (fields.size() != 1) fail("it is damaged: a union has {} fields", fields.size());
  return *fields.begin();
}

bool is_complex(std::int64_t code) { return code >= 9 && code <= 11; }

/// For a complex dtype, the dtype of its real and imaginary parts.
DType decode_dtype(std::int64_t code) {
  using enum DType;
  static const std::map<std::int64_t, DType> dtypes{{1, uint8},
                                                    {2, int8},
                                                    {3, int16},
                                                    {4, int32},
                                                    {5, int64},
                                                    {6, float16},
                                                    {7, float32},
                                                    {8, float64},
                                                    {9, float16},
                                                    {10, float32},
                                                    {11, float64},
                                                    {12, bool_},
                                                    {13, bfloat16},
                                                    {28, uint16},
                                                    {29, float8_e4m3fn},
                                                    {30, float8_e5m2},
                                                    {31, float8_e4m3fnuz},
                                                    {32, float8_e5m2fnuz}};
  if (!dtypes.contains(code)) fail("it has a dtype that plait does not know, of the code {}", code);
  return dtypes.at(code);
}

/// The value that a size, a stride or an offset had during the export; -1 if it had none.
std::int64_t example_of(const Json& size) {
  const Json* expression = field(size, "as_expr");
  const Json* number = expression != nullptr ? field(*expression, "hint") : &size;
  if (number == nullptr) return -1;
  const std::int64_t value = integer_in(number->at("as_int"));
  if (value < 0) fail("it is damaged: a tensor has the size, stride or offset {}", value);
  return value;
}

std::string_view formula_of(const Json& number) {
  const Json* expression = field(number, "as_expr");
  if (expression == nullptr) return {};
  return expression->at("expr_str").get_ref<const std::string&>();
}

/// Removes `prefix` from the front of `text`, and returns whether it was there.
bool consume(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

/// Removes everything up to and including `end` from the front of `text`. Returns the part before
/// `end`.
std::string_view take_until(std::string_view& text, std::string_view end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(taken.size());
  consume(text, end);
  return taken;
}

/// 0 unless the number fits in 32 bits, so that multiplying it cannot overflow.
std::int64_t small_integer(std::string_view digits) {
  std::int32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

/// Parses a size expression. The fullest form is "Add(Mul(Integer(2), Symbol('s0', integer=True)),
/// Integer(1))".
OpenSize open_size_of(const Json& json, const Json& constraints) {
  std::string_view formula = formula_of(json);
  OpenSize size;
  const bool is_sum = consume(formula, "Add(");
  const bool is_product = consume(formula, "Mul(Integer(");
  if (is_product) size.factor = small_integer(take_until(formula, "), "));
  if (size.factor < 1 || !consume(formula, "Symbol('")) return {};
  size.symbol = take_until(formula, "'");
  take_until(formula, ")");
  if (is_product && !consume(formula, ")")) return {};
  if (is_sum && consume(formula, ", Integer("))
    size.offset = small_integer(take_until(formula, "))"));
  if (!formula.empty()) return {};

  const Json* bounds = field(constraints, size.symbol.c_str());
  const auto bound = [&](const char* name) -> std::optional<std::int64_t> {
    const Json* value = bounds != nullptr ? field(*bounds, name) : nullptr;
    if (value == nullptr || !std::in_range<std::int32_t>(integer_in(*value))) return std::nullopt;
    return integer_in(*value);
  };
  // The export assumes that every size is at least 2, but PyTorch itself does not enforce that on
  // inputs.
  if (const auto low = bound("min_val"); low && *low > 2)
    size.range.lowest = (size.factor * *low) + size.offset;
  if (const auto high = bound("max_val")) size.range.highest = (size.factor * *high) + size.offset;
  return size;
}

Declaration tensor_declaration(const Json& meta, const Json& constraints) {
  constexpr std::int64_t strided = 7;
  if (integer_in(meta.at("layout")) != strided) fail("sparse tensors are not supported");
  const std::int64_t code = integer_in(meta.at("dtype"));
  Declaration declared{.type = {decode_dtype(code)},
                       .is_complex = is_complex(code),
                       .requires_grad = meta.at("requires_grad").get<bool>()};
  Shape shape;
  Layout layout{{}, example_of(meta.at("storage_offset"))};
  for (const Json& size : list_in(meta.at("sizes"))) {
    shape.push_back(example_of(size));
    declared.type.shape.push_back(size.contains("as_int") ? shape.back() : unknown_dim);
    declared.sizes.push_back(open_size_of(size, constraints));
  }
  if (declared.is_complex) declared.type.shape.push_back(2);
  std::ranges::transform(list_in(meta.at("strides")), std::back_inserter(layout.strides),
                         example_of);
  if (layout.strides.size() != shape.size())
    fail("it is damaged: a tensor of {} has {} strides", to_string(shape), layout.strides.size());
  if (std::ranges::count(shape, -1) + std::ranges::count(layout.strides, -1) == 0) {
    // Check that no arithmetic on a stride and its size can overflow.
    for (std::size_t i = 0; i < shape.size(); ++i)
      packed_size({shape[i], layout.strides[i]}, DType::float64);
    packed_size(shape, DType::float64);
    declared.example = {std::move(shape), std::move(layout)};
  }
  return declared;
}

/// The stack is "key,path,class;...", and the key of a repeated call ends in "@1".
std::vector<std::string> modules_in(std::string_view stack) {
  std::vector<std::string> modules;
  while (!stack.empty()) {
    const std::string_view entry = take_until(stack, ";");
    const std::size_t first = entry.find(',');
    const std::size_t last = entry.rfind(',');
    if (first == last || first + 1 == last || entry.starts_with("_empty_nn_module_stack")) continue;
    const std::string_view key = entry.substr(0, first);
    modules.push_back(fmt::format("{}{}", entry.substr(first + 1, last - first - 1),
                                  key.substr(std::min(key.rfind('@'), key.size()))));
  }
  return modules;
}

void read_metadata(const Json& metadata, Instruction& instruction) {
  const std::string stack = metadata.value("nn_module_stack", "");
  instruction.modules = modules_in(stack);
  instruction.module_class = stack.substr(stack.rfind(',') + 1);

  // Each frame is 'File "net.py", line 9, in forward', and then that line.
  const std::string frames = metadata.value("stack_trace", "");
  if (const std::size_t last = frames.rfind("File \""); last != std::string::npos) {
    std::string_view frame = std::string_view(frames).substr(last);
    instruction.file = take_until(frame, "\n");
    instruction.code = take_until(frame, "\n");
  }

  // These are the marks of from_torch().
  const std::string custom = metadata.value("custom", "");
  if (custom.find("plait_follows") != std::string::npos) instruction.mode = Mode::follows;
  if (custom.find("plait_counts") != std::string::npos) instruction.mode = Mode::counts;
}

class BlockReader {
 public:
  BlockReader(const Json& graph, const Json& constraints)
      : graph_(graph), constraints_(constraints) {}

  Block read() && {
    Block block{arguments(graph_.at("inputs")), {}, arguments(graph_.at("outputs"))};
    for (const Json& node : list_in(graph_.at("nodes")))
      block.instructions.push_back(instruction(node));
    return block;
  }

 private:
  Instruction instruction(const Json& node) {
    Instruction read;
    read.op = node.at("target").get<std::string>();
    constexpr std::string_view registry = "torch.ops.";
    if (read.op.starts_with(registry)) {
      read.op.erase(0, registry.size());
      if (const std::size_t dot = read.op.rfind('.'); dot != read.op.find('.')) {
        read.overload = read.op.substr(dot + 1);
        read.op.resize(dot);
      }
    }
    for (const Json& input : list_in(node.at("inputs")))
      read.arguments.emplace_back(argument(input.at("arg"))).key = input.at("name");
    std::vector<Argument> outputs = arguments(node.at("outputs"));
    for_each_leaf(outputs, [&](Argument& result) { read.results.push_back(std::move(result)); });
    read.name = read.results.empty() ? read.op : read.results.front().text;
    if (const Json* name = field(node, "name")) read.name = *name;
    read_metadata(node.at("metadata"), read);
    return read;
  }

  std::vector<Argument> arguments(const Json& list) {
    std::vector<Argument> all;
    for (const Json& item : list_in(list)) all.push_back(argument(item));
    return all;
  }

  Argument argument(const Json& json) {
    const auto& [kind, value] = choice_in(json);
    return argument(kind, value);
  }

  Argument argument(std::string_view kind, const Json& value) {
    if (kind == "as_none") return {};
    if (kind == "as_int") return {.kind = Kind::number, .number = integer_in(value)};
    if (kind == "as_float") return {.kind = Kind::number, .number = real_in(value)};
    if (kind == "as_bool") return {.kind = Kind::number, .number = value.get<bool>()};
    if (kind == "as_string") return {.kind = Kind::text, .text = value};
    if (kind == "as_tensor") return tensor(value.at("name"));
    if (kind == "as_sym_int") return symbol(value, DType::int64);
    if (kind == "as_sym_float") return symbol(value, DType::float64);
    if (kind == "as_sym_bool") return symbol(value, DType::bool_);
    if (kind == "as_optional_tensor")
      return value.contains("as_tensor") ? argument("as_tensor", value["as_tensor"]) : Argument();
    if (kind == "as_scalar_type")
      return {.kind = Kind::text, .text = std::string(to_string(decode_dtype(integer_in(value))))};
    if (kind == "as_complex") {
      return {.kind = Kind::complex_number,
              .items = {argument("as_float", value.at("real")),
                        argument("as_float", value.at("imag"))}};
    }
    if (kind == "as_graph") {
      Block block = BlockReader(value.at("graph"), constraints_).read();
      return {.kind = Kind::block, .block = std::make_shared<const Block>(std::move(block))};
    }
    // The kind of a list is the plural of its items' kind.
    if (!kind.ends_with('s') || kind.ends_with("ss") || !value.is_array())
      return {.kind = Kind::other};
    Argument list{.kind = Kind::list};
    for (const Json& item : value)
      list.items.push_back(argument(kind.substr(0, kind.size() - 1), item));
    return list;
  }

  Argument tensor(const std::string& name) {
    std::shared_ptr<const Declaration>& declared = tensors_[name];
    if (!declared) {
      declared = std::make_shared<const Declaration>(
          tensor_declaration(graph_.at("tensor_values").at(name), constraints_));
    }
    return {.kind = Kind::tensor, .text = name, .declared = declared};
  }

  Argument symbol(const Json& json, DType dtype) {
    const auto& [kind, value] = choice_in(json);
    if (kind == "as_int" || kind == "as_float" || kind == "as_bool") return argument(kind, value);
    return {.kind = Kind::symbol,
            .text = value,
            .declared = std::make_shared<const Declaration>(Declaration{.type = {dtype}})};
  }

  const Json& graph_;
  const Json& constraints_;
  std::unordered_map<std::string, std::shared_ptr<const Declaration>> tensors_;
};

Port port_of(const Json& spec) {
  const auto& [kind, value] = choice_in(spec);
  if (kind == "user_input" || kind == "constant_input" || kind == "user_output" ||
      kind == "loss_output") {
    return {Role::user};
  }
  if (kind == "parameter") return {Role::parameter, value.at("parameter_name")};
  if (kind == "buffer")
    return {value.at("persistent").get<bool>() ? Role::buffer : Role::constant,
            value.at("buffer_name")};
  if (kind == "tensor_constant") return {Role::constant, value.at("tensor_constant_name")};
  if (kind == "buffer_mutation") return {Role::update, value.at("buffer_name")};
  if (kind == "parameter_mutation") return {Role::update, value.at("parameter_name")};
  if (kind == "user_input_mutation") return {Role::input_update, value.at("user_input_name")};
  return {};
}

/// The user's ports get `names`. If there are too many or too few, they get their names in the
/// graph.
std::vector<Port> ports_of(const Json& specs, const std::vector<Argument>& values,
                           std::vector<std::string> names) {
  std::vector<Port> ports;
  std::ranges::transform(list_in(specs), std::back_inserter(ports), port_of);
  if (ports.size() != values.size()) fail("it is damaged: its signature does not fit its graph");
  if (std::ranges::count(ports, Role::user, &Port::role) != std::ssize(names)) names.clear();
  auto name = names.begin();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].role == Role::user) ports[i].name = names.empty() ? values[i].text : *name++;
  }
  return ports;
}

}  // namespace

Program parse_program(std::string_view text) try {
  const Json json = read_json(text, "it is damaged: its program");
  if (const std::int64_t major = integer_in(json.at("schema_version").at("major"));
      major != schema_version) {
    fail("it has version {} of torch.export's schema, and plait reads version {}", major,
         schema_version);
  }
  const Json& module = json.at("graph_module");
  FieldNames fields;
  if (const Json* tuples = field(module, "treespec_namedtuple_fields")) {
    for (const auto& [type, tuple] : tuples->items()) fields[type] = tuple.at("field_names");
  }
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  const Json::array_t& calls = list_in(module.at("module_call_graph"));
  if (const Json* call = calls.empty() ? nullptr : field(calls.front(), "signature")) {
    if (const Json* names = field(*call, "forward_arg_names"))
      inputs = name_inputs(call->at("in_spec"), *names, fields);
    outputs = name_outputs(call->at("out_spec"), fields);
  }

  Program program;
  program.block = BlockReader(module.at("graph"), json.at("range_constraints")).read();
  const Json& signature = module.at("signature");
  program.inputs = ports_of(signature.at("input_specs"), program.block.inputs, inputs);
  program.outputs = ports_of(signature.at("output_specs"), program.block.outputs, outputs);
  if (const Json* guards = field(json, "guards_code")) guards->get_to(program.guards);
  for (const Json& call : calls) program.modules.push_back(call.at("fqn"));
  return program;
} catch (const Json::exception& error) {
  fail("it is damaged: {}", reason_for(error));
}

Block parse_block(std::string_view json) try {
  return BlockReader(read_json(json, "the graph"), Json::object()).read();
} catch (const Json::exception& error) {
  fail("the graph is damaged: {}", reason_for(error));
}

std::vector<Variant> parse_variants(std::string_view json) try {
  const Json file = read_json(json, "it is damaged: its list of programs");
  std::vector<Variant> variants;
  for (const Json& each : list_in(file))
    variants.push_back({each.at("evaluation"), each.at("training"), each.at("difference")});
  if (variants.empty()) fail("it is damaged: its list of programs is empty");
  return variants;
} catch (const Json::exception& error) {
  fail("it is damaged: {}", reason_for(error));
}

std::map<std::string, Payload> parse_payloads(std::string_view json) try {
  const Json file = read_json(json, "it is damaged: its list of tensors");
  std::map<std::string, Payload> payloads;
  for (const auto& [name, entry] : file.at("config").get_ref<const Json::object_t&>()) {
    Payload& payload = payloads[name];
    payload.file = entry.at("path_name");
    payload.is_pickled = entry.at("use_pickle");
    if (!payload.is_pickled) payload.declared = tensor_declaration(entry.at("tensor_meta"), {});
  }
  return payloads;
} catch (const Json::exception& error) {
  fail("it is damaged: {}", reason_for(error));
}

}  // namespace plait::torch
