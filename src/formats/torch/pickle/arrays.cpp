#include "formats/torch/pickle/arrays.hpp"

#include <optional>

#include "formats/numpy/npy.hpp"

namespace plait::pickle {
namespace {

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

}  // namespace

bool is_array(const PickleValue& value) {
  const std::optional<Array> array = array_in(value);
  return array && descr_of(*array->dtype).find_first_of("USO") == std::string::npos;
}

const PickleValue* contents_of_array(const PickleValue& value) {
  const std::optional<Array> array = array_in(value);
  return array ? array->data : nullptr;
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

}  // namespace plait::pickle
