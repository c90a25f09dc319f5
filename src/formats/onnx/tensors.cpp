// Reads a model's tensors from wherever it keeps them.
#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <system_error>

#include "formats/onnx/file.hpp"
#include "formats/onnx/rule.hpp"
#include "formats/onnx/types.hpp"
#include "ops/support.hpp"

namespace plait::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

/// The shape, dtype and byte size that a message declares.
struct Elements {
  Elements(const auto& dims, std::int64_t code)
      : shape(dims.begin(), dims.end()), dtype(decode_dtype(code)) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail("it has a negative size");
    }
    bytes = ceil_div(element_count({element_count(shape), stored_bits(dtype)}), 8);
  }

  [[nodiscard]] bool is_packed() const { return stored_bits(dtype) < 8; }
  void require_bytes(std::size_t held) const {
    if (held == bytes) return;
    fail("it holds {} bytes, but {} {} takes {}", held, to_string(dtype), to_string(shape), bytes);
  }
  [[nodiscard]] Tensor from(const auto& list) const {
    const Bytes data = std::as_bytes(std::span(list.data(), list.size()));
    require_bytes(data.size());
    if (!is_packed()) return from_bytes(data, shape, dtype);
    return from_bytes(regrouped(data, 8, stored_bits(dtype), element_count(shape)), shape, dtype);
  }

  Shape shape;
  DType dtype;
  std::size_t bytes = 0;
};

template <class Narrow>
std::vector<Narrow> narrowed(const auto& list) {
  return {list.begin(), list.end()};
}

Tensor read_list(const proto::Tensor& message, const Elements& elements) {
  const DType dtype = elements.dtype;
  if (dtype == DType::float32) return elements.from(message.floats());
  if (dtype == DType::float64) return elements.from(message.doubles());
  if (dtype == DType::int32) return elements.from(message.int32s());
  if (dtype == DType::int64) return elements.from(message.int64s());
  if (dtype == DType::uint64) return elements.from(message.uint64s());
  if (dtype == DType::uint32) return elements.from(narrowed<std::uint32_t>(message.uint64s()));
  if (bit_width(dtype) == 16) return elements.from(narrowed<std::uint16_t>(message.int32s()));
  const std::vector bytes = narrowed<std::uint8_t>(message.int32s());
  // In this list only, 6-bit floats are not packed: each has its own entry.
  if (stored_bits(dtype) == 6)
    return from_bytes(std::as_bytes(std::span(bytes)), elements.shape, dtype);
  return elements.from(bytes);
}

std::size_t parse_count(std::string_view key, const std::string& text) {
  std::size_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc() || stop != end) fail("its {} \"{}\" is not a byte count", key, text);
  return count;
}

/// The file that `location` names. It must be inside the model's folder, so that a model cannot
/// read arbitrary files. If the model is itself a symlink, as in the Hugging Face cache, its data
/// may also be a symlink into the folder that the model's link points to.
fs::path locate(const fs::path& location, const fs::path& model) {
  const auto real = [](const fs::path& path) {
    std::error_code error;
    fs::path result = fs::weakly_canonical(path, error);
    if (error) fail("cannot read {}: {}", path.string(), error.message());
    return result;
  };
  const fs::path folder = fs::absolute(model).parent_path();
  fs::path file = real(folder / location);
  const fs::path linked_folder = real(model).parent_path();
  if (std::error_code unseen; !fs::exists(file, unseen) && linked_folder != real(folder)) {
    file = real(linked_folder / location);
  }
  for (const fs::path& root : {real(folder), linked_folder}) {
    if (std::ranges::mismatch(root, file).in1 == root.end()) return file;
  }
  fail("its data is in {}, outside the model's folder", location.string());
}

/// Reads the elements at `offset` in `file`. They are copied, not mapped, so that later changes to
/// the file cannot affect the model.
Tensor read_external(const Elements& elements, const InputFile& file, std::size_t offset) {
  // A bool may be any byte in a file, and must be 0 or 1 in a tensor.
  if (elements.is_packed() || elements.dtype == DType::bool_) {
    std::vector<std::byte> bytes(elements.bytes);
    file.read(offset, bytes);
    return elements.from(bytes);
  }
  Tensor value = allocate_tensor(elements.shape, elements.dtype);
  file.read(offset, {mutable_data<std::byte>(value), elements.bytes});
  return value;
}

}  // namespace

TensorReader::ExternalFile& TensorReader::external_file(const std::string& location) {
  if (location.empty()) fail("it does not say which file holds its data");
  if (model_.empty())
    fail("its data is in {}, which only a model that is loaded by its path can find", location);
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  return files_.try_emplace(location, locate(location, model_)).first->second;
}

Tensor TensorReader::take(proto::Tensor& message) {
  Tensor value = read(message);
  // int64 tensors are indices rather than weights, and shapes may be computed from them.
  value.node().data.storage->holds_weights = value.dtype() != DType::int64;
  return value;
}

Tensor TensorReader::read(proto::Tensor& message) try {
  const Elements elements(message.dims(), message.dtype());
  if (!message.is_external()) {
    if (message.has_raw_size()) {
      room_.spend(std::min(elements.bytes, bytes_.size()));
      const Bytes rest = bytes_.subspan(std::min<std::size_t>(message.raw_start(), bytes_.size()));
      return elements.from(rest.first(std::min<std::size_t>(message.raw_size(), rest.size())));
    }
    if (!message.has_raw()) return read_list(message, elements);
    const std::string raw = std::move(*message.mutable_raw());
    return elements.from(raw);
  }
  std::map<std::string, std::string> entries{{"offset", "0"}};
  for (const auto& entry : message.external()) entries[entry.key()] = entry.value();
  if (entries.contains("length")) elements.require_bytes(parse_count("length", entries["length"]));
  if (elements.bytes == 0) return elements.from(Bytes());
  const std::size_t offset = parse_count("offset", entries["offset"]);
  auto& [file, room] = external_file(entries["location"]);
  if (const std::size_t size = file.bytes().size();
      offset > size || elements.bytes > size - offset) {
    fail("it takes {} bytes from offset {}, but {} has only {}", elements.bytes, offset,
         entries["location"], size);
  }
  room.spend(elements.bytes);
  return read_external(elements, file, offset);
} catch (const Error& error) {
  fail("tensor \"{}\": {}", message.name(), error.what());
}

proto::Tensor TensorReader::dense(proto::SparseTensor& sparse) try {
  const Elements whole(sparse.dims(), sparse.values().dtype());
  const Tensor values = take(*sparse.mutable_values());
  const Tensor indices = take(*sparse.mutable_indices());
  // Each value has either one index into the flattened tensor, or one index for each axis.
  const Shape sizes = indices.ndim() == 1 ? Shape{element_count(whole.shape)} : whole.shape;
  if (whole.is_packed() || indices.size() != values.size() * std::ssize(sizes))
    fail("its indices do not fit its values");
  room_.spend(whole.bytes);
  const Integers places = indices.to_vector<std::int64_t>();
  const std::size_t width = byte_size(whole.dtype);
  std::string raw(whole.bytes, '\0');
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t place = 0;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      place = (place * sizes[axis]) + resolve_index(places[(i * sizes.size()) + axis], sizes[axis]);
    }
    std::memcpy(&raw[place * width], static_cast<const std::byte*>(values.data()) + (i * width),
                width);
  }
  proto::Tensor message;
  message.set_name(sparse.values().name());
  message.set_dtype(sparse.values().dtype());
  *message.mutable_dims() = sparse.dims();
  message.set_raw(std::move(raw));
  return message;
} catch (const Error& error) {
  fail("sparse tensor \"{}\": {}", sparse.values().name(), error.what());
}

void TensorReader::densify(proto::Graph& graph) {
  for (proto::SparseTensor& sparse : *graph.mutable_sparse_initializers())
    *graph.add_initializers() = dense(sparse);
  graph.clear_sparse_initializers();
  for (proto::Node& node : *graph.mutable_nodes()) {
    for (proto::Attribute& attribute : *node.mutable_attributes()) {
      if (attribute.has_graph()) densify(*attribute.mutable_graph());
      if (attribute.kind() != proto::Attribute::SPARSE_TENSOR) continue;
      *attribute.mutable_tensor() = dense(*attribute.mutable_sparse_tensor());
      attribute.set_kind(proto::Attribute::TENSOR);
    }
  }
}

}  // namespace plait::onnx
