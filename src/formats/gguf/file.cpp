#include "formats/gguf/file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/tensor/convert.hpp"

namespace plait::gguf {
namespace {

constexpr std::string_view magic = "GGUF";
constexpr std::uint32_t text_type = 8;
constexpr std::uint32_t array_type = 9;
constexpr std::uint32_t most_axes = 4;
constexpr std::int64_t usual_alignment = 32;

/// The dtype in which a number is stored. A bool is a byte.
DType dtype_of_value(std::uint32_t type) {
  using enum DType;
  static const std::map<std::uint32_t, DType> dtypes{
      {0, uint8},   {1, int8},  {2, uint16},  {3, int16},  {4, uint32},  {5, int32},
      {6, float32}, {7, uint8}, {10, uint64}, {11, int64}, {12, float64}};
  if (type == array_type) fail("its metadata has an array of arrays, which is not supported");
  if (!dtypes.contains(type)) fail("it is damaged: there is no type {} of metadata", type);
  return dtypes.at(type);
}

struct Cursor {
  Bytes take(std::uint64_t count, std::size_t width = 1) {
    if (count > rest.size() / width) fail("it is truncated: it ends within its header");
    const Bytes taken = rest.first(count * width);
    rest = rest.subspan(taken.size());
    return taken;
  }
  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view read_text() { return as_text(take(read<std::uint64_t>())); }
  Bytes take_values(std::uint32_t type, std::uint64_t count) {
    if (type != text_type) return take(count, byte_size(dtype_of_value(type)));
    const Bytes start = rest;
    for (std::uint64_t i = 0; i < count; ++i) read_text();
    return start.first(start.size() - rest.size());
  }

  Bytes rest;
};

void check_version(std::uint32_t version) {
  if (version == 2 || version == 3) return;
  if (version == 2 << 24 || version == 3 << 24) fail("it is big-endian, which is not supported");
  fail("it has version {} of GGUF, but only 2 and 3 are supported", version);
}

TensorInfo read_info(Cursor& cursor) {
  TensorInfo info{cursor.read_text(), {}};
  const auto axes = cursor.read<std::uint32_t>();
  if (axes > most_axes) fail("it is damaged: tensor \"{}\" has {} axes", info.name, axes);
  for (std::uint32_t i = 0; i < axes; ++i)
    info.shape.insert(info.shape.begin(), cursor.read<std::int64_t>());
  info.type = cursor.read<std::uint32_t>();
  return info;
}

std::vector<double> as_doubles(Bytes bytes, std::uint32_t type) {
  const DType dtype = dtype_of_value(type);
  const std::size_t width = byte_size(dtype);
  std::vector<double> values(bytes.size() / width);
  // The file does not align its numbers.
  alignas(double) std::array<std::byte, sizeof(double)> aligned{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::ranges::copy(bytes.subspan(i * width, width), aligned.begin());
    values[i] = load_scalar(aligned.data(), dtype).as<double>();
  }
  return values;
}

}  // namespace

bool is_file(Bytes bytes) { return as_text(bytes).starts_with(magic); }

File::File(Bytes bytes) {
  if (!is_file(bytes)) fail_format(bytes, "a GGUF file");
  Cursor cursor{bytes.subspan(magic.size())};
  check_version(cursor.read<std::uint32_t>());
  // Each entry takes some bytes, so the file's size bounds both loops.
  const auto tensor_count = cursor.read<std::uint64_t>();
  const auto value_count = cursor.read<std::uint64_t>();
  for (std::uint64_t i = 0; i < value_count; ++i) {
    const std::string_view key = cursor.read_text();
    auto type = cursor.read<std::uint32_t>();
    const bool is_array = type == array_type;
    if (is_array) type = cursor.read<std::uint32_t>();
    const std::uint64_t count = is_array ? cursor.read<std::uint64_t>() : 1;
    if (!values_.emplace(key, Value{type, is_array, count, cursor.take_values(type, count)}).second)
      fail("it is damaged: its metadata has \"{}\" twice", key);
  }
  std::vector<std::uint64_t> offsets;
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    tensors_.push_back(read_info(cursor));
    offsets.push_back(cursor.read<std::uint64_t>());
  }
  const std::int64_t alignment = integer("general.alignment").value_or(usual_alignment);
  if (!std::has_single_bit<std::uint64_t>(alignment))
    fail("it is damaged: its alignment is {}", alignment);
  const std::size_t start = round_up(std::ssize(bytes) - std::ssize(cursor.rest), alignment);
  place_tensors(bytes.subspan(std::min(start, bytes.size())), offsets);
}

/// No two tensors get the same bytes, so a file cannot ask for more memory than its size warrants.
void File::place_tensors(Bytes data, const std::vector<std::uint64_t>& offsets) {
  std::vector<std::size_t> order(offsets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return offsets[i]; });
  for (const std::size_t i : order) {
    const std::size_t offset = std::min<std::uint64_t>(offsets[i], data.size());
    tensors_[i].room = data.subspan(offset);
    data = data.first(offset);
  }
}

const File::Value* File::find(std::string_view key, bool is_text, bool is_array) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return nullptr;
  const Value& value = found->second;
  if ((value.type == text_type) != is_text || value.is_array != is_array) {
    const std::string_view kind = is_text ? "string" : "number";
    fail("its metadata \"{}\" must be {}", key,
         is_array ? fmt::format("an array of {}s", kind) : fmt::format("a single {}", kind));
  }
  return &value;
}

std::optional<double> File::number(std::string_view key) const {
  const Value* value = find(key, false, false);
  if (value == nullptr) return std::nullopt;
  return as_doubles(value->bytes, value->type).front();
}

std::optional<std::int64_t> File::integer(std::string_view key) const {
  constexpr double largest_exact = 0x1p53;
  const std::optional<double> value = number(key);
  if (!value) return std::nullopt;
  if (*value != std::trunc(*value) || std::abs(*value) > largest_exact)
    fail("its metadata \"{}\" cannot be {}", key, *value);
  return static_cast<std::int64_t>(*value);
}

std::optional<std::string_view> File::text(std::string_view key) const {
  const Value* value = find(key, true, false);
  if (value == nullptr) return std::nullopt;
  return Cursor{value->bytes}.read_text();
}

std::vector<double> File::numbers(std::string_view key) const {
  const Value* value = find(key, false, true);
  return value != nullptr ? as_doubles(value->bytes, value->type) : std::vector<double>();
}

std::vector<std::string_view> File::texts(std::string_view key) const {
  const Value* value = find(key, true, true);
  if (value == nullptr) return {};
  std::vector<std::string_view> items(value->count);
  std::ranges::generate(items,
                        [cursor = Cursor{value->bytes}]() mutable { return cursor.read_text(); });
  return items;
}

Bytes File::bytes(std::string_view key) const {
  const Value* value = find(key, false, true);
  return value != nullptr ? value->bytes : Bytes();
}

}  // namespace plait::gguf
