// NumPy's .npy: a magic string, a version, the length of a header, the header, then the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
// An .npz is a zip archive with a member NAME.npy for each array.
#include "formats/numpy/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "core/tensor/layout.hpp"
#include "formats/common/elements.hpp"
#include "formats/common/zip.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view member_suffix = ".npy";
constexpr std::size_t version_bytes = 2;
/// The format starts the elements at a multiple of this.
constexpr std::int64_t alignment = 64;

struct DTypeCode {
  std::string_view code;
  DType dtype;
};
constexpr auto dtype_codes = std::to_array<DTypeCode>({
    {"b1", DType::bool_},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
});

/// The kinds of array that no tensor can hold, by the first letter of their code.
struct Kind {
  char letter;
  std::string_view contents;
};
constexpr auto foreign_kinds = std::to_array<Kind>({
    {'O', "pickled Python objects"},
    {'U', "strings"},
    {'S', "strings"},
    {'c', "complex numbers"},
    {'M', "dates"},
    {'m', "durations"},
});

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The rest of the header, starting at the value of `key`.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t position = header.find(key);
  if (position == std::string_view::npos) fail("it is damaged: its header has no '{}'", key);
  return skip(skip(header.substr(position + key.size()), "'\""), ": ");
}

DType parse_code(std::string_view code) {
  const auto* found = std::ranges::find(dtype_codes, code, &DTypeCode::code);
  if (found != dtype_codes.end()) return found->dtype;
  for (const auto& [letter, contents] : foreign_kinds) {
    if (code.starts_with(letter)) fail("it holds {}, which a tensor cannot", contents);
  }
  fail("it has the dtype '{}', which is not supported", code);
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  // Python 2 wrote an L after each size.
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || size < 0) fail("it is damaged: its shape is not a list of sizes");
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
  return shape;
}

/// Removes the preamble and the header from the start of `bytes`, and returns the header.
std::string_view take_header(Bytes& bytes) {
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) fail("it is truncated inside its header");
    return as_text(std::exchange(bytes, bytes.subspan(count)).first(count));
  };
  if (!as_text(bytes).starts_with(magic)) fail_format(bytes, "a NumPy .npy file");
  take(magic.size());
  const bool is_version_1 = take(version_bytes).front() == 1;
  const std::string_view length_field = take(is_version_1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return take(length);
}

Tensor decode_npy(Bytes bytes, const ReadOptions& options) {
  const std::string_view header = take_header(bytes);
  std::string_view descr = skip(field(header, "descr"), "'\"");
  if (descr.starts_with('[')) fail("it holds records with named fields, which a tensor cannot");
  descr = descr.substr(0, descr.find_first_of("'\""));
  return decode_array(bytes, descr, parse_shape(field(header, "shape")),
                      field(header, "fortran_order").starts_with("True"), options);
}

std::string encode_npy(const Tensor& tensor) {
  const DType dtype =
      tensor.dtype() == DType::bfloat16 ? DType::float32 : unpacked_dtype(tensor.dtype());
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   byte_size(dtype) == 1 ? '|' : '<',
                                   std::ranges::find(dtype_codes, dtype, &DTypeCode::dtype)->code,
                                   fmt::join(tensor.shape(), ", "), tensor.ndim() == 1 ? "," : "");
  constexpr std::int64_t preamble = magic.size() + version_bytes + sizeof(std::uint16_t);
  const std::int64_t data_start = round_up(preamble + std::ssize(header) + 1, alignment);
  header.resize(data_start - preamble, ' ');
  header.back() = '\n';

  const auto length = static_cast<std::uint16_t>(header.size());
  std::string file = fmt::format("{}\x01{}{}{}", magic, '\0',
                                 as_text(std::as_bytes(std::span(&length, 1))), header);
  file.resize(data_start + packed_size(tensor.shape(), dtype));
  tensor.copy_to(file.data() + data_start, dtype);
  return file;
}

}  // namespace

Tensor decode_array(Bytes bytes, std::string_view descr, Shape shape, bool fortran_order,
                    const ReadOptions& options) {
  const DType dtype = parse_code(skip(descr, "<>|="));
  // More arrays may follow, if they were saved to one open file. NumPy too reads the first.
  bytes = bytes.first(std::min(bytes.size(), packed_size(shape, dtype)));
  std::vector<std::byte> swapped;
  if (descr.starts_with('>')) {
    swapped = swap_byte_order(bytes, byte_size(dtype));
    bytes = swapped;
  }
  if (!fortran_order) return unpack(bytes, shape, dtype, options);
  std::ranges::reverse(shape);
  return permute_dims(unpack(bytes, shape, dtype, options)).contiguous();
}

Tensor load_npy(const std::filesystem::path& path, const ReadOptions& options) {
  return parse_file(path, [&](Bytes bytes) { return decode_npy(bytes, options); });
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  replace_file(path, as_bytes(encode_npy(tensor)));
}

TensorMap load_npz(const std::filesystem::path& path, const ReadOptions& options) {
  return parse_file(path, [&](Bytes bytes) {
    if (!is_zip(bytes)) fail_format(bytes, "a NumPy .npz file");
    TensorMap tensors;
    const ZipReader archive(bytes);
    for (const std::string& member : archive.names()) {
      const std::string contents = archive.read(member);
      std::string_view name = member;
      if (name.ends_with(member_suffix)) name.remove_suffix(member_suffix.size());
      try {
        if (!tensors.emplace(name, decode_npy(as_bytes(contents), options)).second)
          fail("another array has the same name");
      } catch (const Error& error) {
        fail("member \"{}\": {}", member, error.what());
      }
    }
    return tensors;
  });
}

void save_npz(const std::filesystem::path& path, const TensorMap& tensors,
              const NpzOptions& options) {
  std::map<std::string, std::string> members;
  for (const auto& [name, tensor] : tensors) {
    members.emplace(name + std::string(member_suffix), encode_npy(tensor));
  }
  replace_file(path, as_bytes(write_zip(members, options.compressed)));
}

}  // namespace plait
