#include "formats/torch/pickle/tensors.hpp"

#include "formats/common/elements.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"

namespace plait::torch {
namespace {

using pickle::PickleValue;
using Kind = PickleValue::Kind;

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

void require_within(std::int64_t count, const Shape& shape, const Strides& strides,
                    std::int64_t offset) {
  std::int64_t last = offset;
  bool overflows = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    overflows |= __builtin_mul_overflow(shape[axis] - 1, strides[axis], &span) ||
                 __builtin_add_overflow(last, span, &last);
  }
  if (overflows || offset < 0 || last >= count)
    fail("it is damaged: a tensor of {} reaches beyond its storage of {} elements",
         to_string(shape), count);
}

}  // namespace

bool has_old_format(Bytes bytes) {
  constexpr std::string_view magic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  // Where the magic number ends, at the latest, within the first pickle.
  constexpr std::size_t reach = 32;
  return as_text(bytes).substr(0, reach).find(magic) != std::string_view::npos;
}

Tensor storage_of(Bytes bytes, DType dtype) {
  return unpack(bytes, {static_cast<std::int64_t>(bytes.size() / byte_size(dtype))}, dtype,
                {.device = Device()});
}

Tensor view_into(const Tensor& storage, const Shape& shape, const Layout& layout) {
  const DType dtype = storage.dtype();
  if (packed_size(shape, dtype) == 0) return zeros(shape, {dtype, Device()});
  require_within(storage.size(), shape, layout.strides, layout.offset);
  if (element_count(shape) == storage.size() &&
      same_strides(shape, layout.strides, dense_strides(shape))) {
    return storage.reshape(shape);
  }
  return from_memory(
      static_cast<const std::byte*>(storage.data()) + byte_size(dtype, layout.offset), shape, dtype,
      {.strides = layout.strides, .owner = std::make_shared<Tensor>(storage)});
}

StorageId::StorageId(const PickleValue& reference) {
  if (!is_storage(reference)) fail("it is damaged: a tensor has no storage");
  key = item(reference, 2).text;
  dtype = dtype_named(item(reference, 1).text);
  count = count_in(item(reference, 4));
  if (reference.items.size() > 5 && item(reference, 5).kind == Kind::list)
    offset = count_in(item(item(reference, 5), 1));
}

bool is_storage(const PickleValue& value) {
  return value.kind == Kind::reference && !value.items.empty() && value.items[0]->text == "storage";
}

bool is_tensor(const PickleValue& value) {
  return value.kind == Kind::object && (value.text.starts_with("torch._utils._rebuild_") ||
                                        value.text.starts_with("torch._tensor._rebuild_") ||
                                        value.text == "torch.nn.parameter.Parameter");
}

const Tensor& TensorBuilder::elements(const std::string& key, DType dtype) {
  Tensor& known = storages_[{key, dtype}];
  if (!known.defined()) known = read_(key, dtype);
  return known;
}

Tensor TensorBuilder::build_storage(const PickleValue& value) {
  const StorageId id(value);
  return elements(id.key, id.dtype);
}

Tensor TensorBuilder::build(const PickleValue& value) {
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

}  // namespace plait::torch
