// Parses an ONNX file, and reads its tensors from wherever it keeps them.
#include "formats/onnx/file.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <map>
#include <system_error>

#include "core/layout.hpp"
#include "formats/file.hpp"
#include "formats/onnx/rule.hpp"
#include "plait/creation.hpp"

namespace plait::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

proto::Model parse_model(Bytes bytes) {
  if (!recognize(bytes).empty()) fail_format(bytes, "an ONNX model");
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail("it is not an ONNX model, which above 2 GiB must keep its weights as external data");
  }
  proto::Model model;
  // The opsets follow the graph, so a file that is cut right after its graph has none.
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
      model.opsets().empty()) {
    fail("it is not a whole ONNX model: it is truncated, damaged or in another format");
  }
  return model;
}

/// What a message says of its elements.
struct Elements {
  explicit Elements(const proto::Tensor& message)
      : shape(message.dims().begin(), message.dims().end()), dtype(decode_dtype(message.dtype())) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail("it has a negative size");
    }
    bytes = element_count({element_count(shape), bit_width(dtype) / 8});
  }

  void require_bytes(std::size_t held) const {
    if (held == bytes) return;
    fail("it holds {} bytes, but {} {} takes {}", held, to_string(dtype), to_string(shape), bytes);
  }
  [[nodiscard]] Tensor from(const auto& list) const {
    const Bytes data = std::as_bytes(std::span(list.data(), list.size()));
    require_bytes(data.size());
    return from_bytes(data, shape, dtype);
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
  return elements.from(narrowed<std::uint8_t>(message.int32s()));
}

std::size_t parse_count(std::string_view key, const std::string& text) {
  std::size_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc() || stop != end) fail("its {} \"{}\" is not a byte count", key, text);
  return count;
}

/// The file that `location` names. A model must not be able to read any file on the machine, so
/// it has to lie in the model's folder. If the model is itself a link, as in the Hugging Face
/// cache, then its data may also be a link into the folder that the model's link leads to.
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

Tensor read_external(const proto::Tensor& message, const Elements& elements,
                     const fs::path& model) {
  std::map<std::string, std::string> entries{{"offset", "0"}};
  for (const auto& entry : message.external()) entries[entry.key()] = entry.value();
  if (entries["location"].empty()) fail("it does not say which file holds its data");
  if (entries.contains("length")) elements.require_bytes(parse_count("length", entries["length"]));
  if (elements.bytes == 0) return elements.from(Bytes());

  const std::size_t offset = parse_count("offset", entries["offset"]);
  const fs::path path = locate(entries["location"], model);
  const InputFile file(path);
  const std::size_t size = file.bytes().size();
  if (offset > size || elements.bytes > size - offset) {
    fail("it takes {} bytes from offset {}, but {} has only {}", elements.bytes, offset,
         path.string(), size);
  }
  return elements.from(file.bytes().subspan(offset, elements.bytes));
}

}  // namespace

proto::Model read_model(const fs::path& path) { return parse_file(path, parse_model); }

Tensor take_tensor(proto::Tensor& message, const fs::path& path) try {
  const Elements elements(message);
  if (message.is_external()) return read_external(message, elements, path);
  if (!message.has_raw()) return read_list(message, elements);
  const std::string raw = std::move(*message.mutable_raw());
  return elements.from(raw);
} catch (const Error& error) {
  fail("tensor \"{}\": {}", message.name(), error.what());
}

std::int64_t opset_of(const proto::Model& model) {
  for (const proto::Opset& opset : model.opsets()) {
    if (is_standard(opset.domain())) return opset.version();
  }
  return 0;
}

}  // namespace plait::onnx
