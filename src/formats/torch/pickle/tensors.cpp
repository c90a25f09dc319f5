#include "formats/torch/pickle/tensors.hpp"

#include "formats/common/elements.hpp"
#include "formats/numpy/npy.hpp"
#include "formats/torch/archive.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"

namespace plait::torch {
namespace {

using pickle::PickleValue;
using Kind = PickleValue::Kind;

struct Array {
  const PickleValue* dtype;
  const PickleValue* data;
  /// Null for a scalar.
  const PickleValue* shape = nullptr;
  bool fortran_order = false;
};

std::optional<Array> array_in(const PickleValue& value) {
  if (value.kind != Kind::object || !value.text.starts_with("numpy.")) return std::nullopt;
  const auto& items = value.items;
  if (value.text.ends_with(".scalar") && items.size() == 2) return Array{items[0], items[1]};
  // Protocol 5 uses this form.
  if (value.text.ends_with("._frombuffer") && items.size() == 4)
    return Array{items[1], items[0], items[2], items[3]->text == "F"};
  if (!value.text.ends_with("._reconstruct") || value.state == nullptr) return std::nullopt;
  const auto& state = value.state->items;
  if (state.size() != 5) return std::nullopt;
  return Array{state[2], state[4], state[1], state[3]->integer != 0};
}

/// The dtype as a .npy file writes it, such as "<f4".
std::string descr_of(const PickleValue& dtype) {
  if (dtype.items.empty() || dtype.state == nullptr || dtype.state->items.size() < 2) return "?";
  return dtype.state->items[1]->text + dtype.items[0]->text;
}

/// Protocol 2 has no bytes type. It writes a call that encodes a string with one character for each
/// byte.
std::string bytes_of(const PickleValue& data) {
  if (data.kind == Kind::text) return data.text;
  if (data.items.empty()) return {};
  const std::string& utf8 = data.items[0]->text;
  std::string bytes;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto lead = static_cast<unsigned char>(utf8[i]);
    bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (utf8[++i] & 0x3f));
  }
  return bytes;
}

const PickleValue& item(const PickleValue& value, std::size_t index) {
  if (index >= value.items.size()) fail("it is damaged: a tensor's description is too short");
  return *value.items[index];
}

std::int64_t count_in(const PickleValue& value) {
  if (value.kind != Kind::integer || value.integer < 0)
    fail("it is damaged: a tensor has a size, stride or offset that is no natural number");
  return value.integer;
}

Shape counts_in(const PickleValue& list) {
  Shape counts;
  for (const PickleValue* value : list.items) counts.push_back(count_in(*value));
  return counts;
}

/// Takes the name of a storage class or of a dtype.
DType dtype_named(const std::string& name) {
  static const std::map<std::string_view, DType> dtypes{
      {"BoolStorage", DType::bool_},    {"ByteStorage", DType::uint8},
      {"CharStorage", DType::int8},     {"ShortStorage", DType::int16},
      {"IntStorage", DType::int32},     {"LongStorage", DType::int64},
      {"HalfStorage", DType::float16},  {"BFloat16Storage", DType::bfloat16},
      {"FloatStorage", DType::float32}, {"DoubleStorage", DType::float64},
      {"UntypedStorage", DType::uint8}, {"uint16", DType::uint16},
      {"uint32", DType::uint32},        {"uint64", DType::uint64},
  };
  const auto found = dtypes.find(std::string_view(name).substr(name.rfind('.') + 1));
  if (found == dtypes.end()) fail("tensors of {} are not supported", name);
  return found->second;
}

/// A call that makes a tensor, with its arguments in a list.
struct Rebuild {
  std::string_view function;
  const PickleValue* arguments;
};

/// Parameters and subclasses wrap the call that makes their elements.
Rebuild unwrapped(const PickleValue& value) {
  // A crafted wrapper could contain itself.
  constexpr int most_wrappers = 4;
  Rebuild call{value.text, &value};
  for (int i = 0; i < most_wrappers; ++i) {
    if (call.function == "torch._tensor._rebuild_from_type_v2") {
      call = {item(*call.arguments, 0).text, &item(*call.arguments, 2)};
    } else if (call.function.starts_with("torch._utils._rebuild_parameter") ||
               call.function == "torch.nn.parameter.Parameter") {
      call = {item(*call.arguments, 0).text, &item(*call.arguments, 0)};
    }
  }
  return call;
}

}  // namespace

bool is_storage(const PickleValue& value) {
  return value.kind == Kind::reference && !value.items.empty() && value.items[0]->text == "storage";
}

bool is_tensor(const PickleValue& value) {
  return value.kind == Kind::object && (value.text.starts_with("torch._utils._rebuild_") ||
                                        value.text.starts_with("torch._tensor._rebuild_") ||
                                        value.text == "torch.nn.parameter.Parameter");
}

StorageId::StorageId(const PickleValue& reference) {
  if (!is_storage(reference)) fail("it is damaged: a tensor has no storage");
  key = item(reference, 2).text;
  dtype = dtype_named(item(reference, 1).text);
  count = count_in(item(reference, 4));
  if (reference.items.size() > 5 && item(reference, 5).kind == Kind::list)
    offset = count_in(item(item(reference, 5), 1));
}

Tensor build_tensor(const PickleValue& value, const ReadStorage& elements) {
  const auto [function, arguments] = unwrapped(value);
  if (!function.starts_with("torch._utils._rebuild_tensor"))
    fail("only dense tensors can be read, and this one is made by {}", function);
  const StorageId id(item(*arguments, 0));
  const DType dtype = function.ends_with("_v3") ? dtype_named(item(*arguments, 6).text) : id.dtype;
  const Shape shape = counts_in(item(*arguments, 2));
  const Strides strides = counts_in(item(*arguments, 3));
  if (strides.size() != shape.size())
    fail("it is damaged: a tensor of {} has {} strides", to_string(shape), strides.size());
  // The last argument may record a lazy negation.
  const bool negated = arguments->items.back()->find("neg") != nullptr;
  if (packed_size(shape, dtype) == 0) return zeros(shape, {dtype, Device()});

  std::int64_t offset = 0;
  if (__builtin_add_overflow(id.offset, count_in(item(*arguments, 1)), &offset)) offset = -1;
  const Tensor view = view_into(elements(id.key, dtype), shape, {strides, offset});
  return negated ? -view : view;
}

bool is_array(const PickleValue& value) {
  const std::optional<Array> array = array_in(value);
  return array && descr_of(*array->dtype).find_first_of("USO") == std::string::npos;
}

Tensor build_array(const PickleValue& value) {
  const Array array = array_in(value).value();
  Shape shape;
  if (array.shape != nullptr) {
    for (const PickleValue* size : array.shape->items) {
      if (size->kind != Kind::integer || size->integer < 0)
        fail("it is damaged: its shape is not a list of sizes");
      shape.push_back(size->integer);
    }
  }
  return decode_array(as_bytes(bytes_of(*array.data)), descr_of(*array.dtype), std::move(shape),
                      array.fortran_order, {.device = Device()});
}

const PickleValue* contents_of_array(const PickleValue& value) {
  const std::optional<Array> array = array_in(value);
  return array ? array->data : nullptr;
}

}  // namespace plait::torch
