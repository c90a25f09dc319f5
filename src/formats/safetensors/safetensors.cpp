// safetensors: the length of a JSON header as 8 little-endian bytes, the header, then the elements.
// The header gives each tensor's dtype, shape and range of bytes, and the ranges tile the rest.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/tensor/layout.hpp"
#include "formats/common/elements.hpp"
#include "formats/common/json.hpp"

namespace plait {
namespace {

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
/// The format's own limit, which bounds the work that a file can ask of the JSON parser.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

struct DTypeName {
  std::string_view name;
  DType dtype;
};
constexpr auto dtype_names = std::to_array<DTypeName>({
    {"BOOL", DType::bool_},
    {"U8", DType::uint8},
    {"U16", DType::uint16},
    {"U32", DType::uint32},
    {"U64", DType::uint64},
    {"I8", DType::int8},
    {"I16", DType::int16},
    {"I32", DType::int32},
    {"I64", DType::int64},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E5M2", DType::float8_e5m2},
    {"F8_E8M0", DType::float8_e8m0fnu},
});

struct Entry {
  std::string name;
  std::string dtype;
  Shape shape;
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Contents {
  /// In the order of their bytes.
  std::vector<Entry> entries;
  Metadata metadata;
  Bytes data;
};

bool is_list_of_sizes(const Json& fields, const char* key) {
  return fields.contains(key) && fields[key].is_array() &&
         std::ranges::all_of(fields[key], &Json::is_number_unsigned);
}

Entry parse_entry(const std::string& name, const Json& fields) {
  if (!fields.contains("dtype") || !fields["dtype"].is_string() ||
      !is_list_of_sizes(fields, "shape") || !is_list_of_sizes(fields, "data_offsets") ||
      fields["data_offsets"].size() != 2) {
    fail("tensor \"{}\" lacks a valid dtype, shape or data_offsets", name);
  }
  const Json& offsets = fields["data_offsets"];
  return {name, fields["dtype"], fields["shape"].get<Shape>(), offsets[0], offsets[1]};
}

/// Requires that the ranges tile the data, so that a file cannot ask for more memory than its own
/// size.
void check_tiling(const Contents& contents) {
  std::size_t position = 0;
  for (const Entry& entry : contents.entries) {
    if (entry.begin != position || entry.end < entry.begin) {
      fail("it is damaged: tensor \"{}\" claims bytes {} to {}, where the one before it ends at {}",
           entry.name, entry.begin, entry.end, position);
    }
    if (entry.end > contents.data.size()) {
      fail("it is truncated: tensor \"{}\" ends at byte {} of the data, but there are {}",
           entry.name, entry.end, contents.data.size());
    }
    position = entry.end;
  }
  if (position != contents.data.size()) {
    fail("it is damaged: {} bytes follow the last tensor", contents.data.size() - position);
  }
}

Contents parse_contents(Bytes bytes) {
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), std::min(length_bytes, bytes.size()));
  if (bytes.size() <= length_bytes || as_text(bytes)[length_bytes] != '{' ||
      length > max_header_bytes) {
    fail_format(bytes, "a safetensors file");
  }
  bytes = bytes.subspan(length_bytes);
  if (length > bytes.size()) {
    fail("it is truncated: its header takes {} bytes, but there are {}", length, bytes.size());
  }
  const Json header = read_json(as_text(bytes.first(length)), "it is damaged: its header");

  Contents contents{.entries = {}, .metadata = {}, .data = bytes.subspan(length)};
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) {
      contents.entries.push_back(parse_entry(name, fields));
    } else if (fields.is_object() && std::ranges::all_of(fields, &Json::is_string)) {
      fields.get_to(contents.metadata);
    } else if (!fields.is_null()) {
      fail("it is damaged: its metadata is not a table of strings");
    }
  }
  std::ranges::sort(contents.entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  check_tiling(contents);
  return contents;
}

Tensor read_entry(const Entry& entry, Bytes data, const ReadOptions& options) {
  const auto* found = std::ranges::find(dtype_names, entry.dtype, &DTypeName::name);
  if (found == dtype_names.end()) {
    fail("tensor \"{}\" has the dtype {}, which is not supported", entry.name, entry.dtype);
  }
  try {
    return unpack(data.subspan(entry.begin, entry.end - entry.begin), entry.shape, found->dtype,
                  options);
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", entry.name, error.what());
  }
}

}  // namespace

TensorMap load_safetensors(const std::filesystem::path& path, const ReadOptions& options) {
  return parse_file(path, [&](Bytes bytes) {
    const Contents contents = parse_contents(bytes);
    TensorMap tensors;
    for (const Entry& entry : contents.entries) {
      tensors.emplace(entry.name, read_entry(entry, contents.data, options));
    }
    return tensors;
  });
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) {
  return parse_file(path, [](Bytes bytes) { return parse_contents(bytes).metadata; });
}

void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const SafetensorsOptions& options) {
  if (tensors.contains(metadata_key)) {
    fail("cannot write {}: safetensors reserves the name \"{}\"", path.string(), metadata_key);
  }
  // With the widest dtypes first and a padded header, every tensor is aligned for mapping.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& item) { return bit_width(item.second.dtype()); });

  Json header = Json::object();
  if (!options.metadata.empty()) header[metadata_key] = options.metadata;
  std::size_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::size_t begin = end;
    end += packed_size(tensor.shape(), tensor.dtype());
    const auto* found = std::ranges::find(dtype_names, tensor.dtype(), &DTypeName::dtype);
    if (found == dtype_names.end()) {
      fail("cannot write {}: \"{}\" is {}, which safetensors lacks", path.string(), name,
           to_string(tensor.dtype()));
    }
    header[name] = {
        {"dtype", found->name}, {"shape", tensor.shape()}, {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("cannot write {}: names and metadata must be UTF-8", path.string());
  }
  text.resize(round_up(std::ssize(text), length_bytes), ' ');

  OutputFile file(path);
  const std::uint64_t length = text.size();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(as_bytes(text));
  for (const auto& [name, tensor] : ordered) write_elements(tensor, file);
  file.commit();
}

}  // namespace plait
