// Zip archives, through libzip.
#include "formats/common/zip.hpp"

#include <zip.h>

#include <array>
#include <cstring>
#include <unordered_map>

#include "formats/common/allowance.hpp"

namespace plait {
namespace {

template <class T, auto release>
using Handle = std::unique_ptr<T, decltype([](T* handle) { release(handle); })>;
using ZipSource = Handle<zip_source_t, zip_source_free>;
using Archive = Handle<zip_t, zip_discard>;
using Member = Handle<zip_file_t, zip_fclose>;

constexpr std::string_view header_magic = "PK\x03\x04";
/// An empty archive consists of just its end record.
constexpr std::string_view end_record_magic = "PK\x05\x06";
constexpr std::size_t end_record_bytes = 22;
/// Large enough that the per-call overhead is negligible, and small enough for the stack.
constexpr std::size_t chunk_bytes = 1 << 16;

ZipSource make_source(Bytes bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const ZipSource& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr));
  if (!archive) fail("it is truncated or damaged: the zip archive has no valid list of contents");
  // The archive took over one reference, and `source` still needs its own.
  zip_source_keep(source.get());
  return archive;
}

/// The uncompressed size that the central directory declares; 0 if there is no such member.
std::size_t size_of(zip_t* archive, zip_int64_t index) {
  zip_stat_t status{};
  return zip_stat_index(archive, index, 0, &status) == 0 ? status.size : 0;
}

/// Each name is stored twice: in its local header and in the central directory. No checksum covers
/// either. libzip compares them only together with fields that also differ in valid archives.
void require_listed_names(zip_t* archive, std::string_view bytes) {
  constexpr std::size_t header_bytes = 30;
  constexpr std::size_t name_length_offset = 26;
  std::unordered_map<std::string_view, std::size_t> stored_sizes;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    zip_stat_t status{};
    if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &status) == 0)
      stored_sizes[status.name] = status.comp_size;
  }
  while (bytes.starts_with(header_magic) && bytes.size() >= header_bytes) {
    // The lengths of the name and of the extra field after it.
    std::array<std::uint16_t, 2> lengths{};
    std::memcpy(lengths.data(), &bytes[name_length_offset], sizeof(lengths));
    const std::string_view name = bytes.substr(header_bytes, lengths[0]);
    const auto listed = stored_sizes.find(name);
    if (listed == stored_sizes.end())
      fail("it is damaged: its list of contents lacks the member \"{}\"", name);
    const std::size_t end =
        header_bytes + lengths[0] + lengths[1] + std::min(listed->second, bytes.size());
    bytes.remove_prefix(std::min(bytes.find(header_magic, end), bytes.size()));
  }
}

void add_member(zip_t* archive, const std::string& name, Bytes contents, bool compressed) {
  if (name.find('\0') != std::string::npos) fail("a name in a zip archive cannot hold a NUL");
  const ZipSource source = make_source(contents);
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source.get(), ZIP_FL_ENC_GUESS);
  if (index >= 0) zip_source_keep(source.get());
  const int method = compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  if (index < 0 || zip_set_file_compression(archive, index, method, 0) != 0) {
    fail("cannot add \"{}\" to a zip archive: {}", name, zip_strerror(archive));
  }
}

}  // namespace

bool is_zip(Bytes bytes) {
  return as_text(bytes).starts_with(header_magic) || as_text(bytes).starts_with(end_record_magic);
}

ZipReader::ZipReader(Bytes bytes)
    : archive_(open_archive(make_source(bytes), ZIP_RDONLY)), archive_bytes_(bytes.size()) {
  Allowance room = Allowance::for_file(archive_bytes_, least_tensor_bytes, "unpacked, it");
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index)
    room.spend(size_of(archive_.get(), index));
  require_listed_names(archive_.get(), as_text(bytes));
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* name = zip_get_name(archive_.get(), index, 0);
    if (name == nullptr) fail("it is damaged: {}", zip_strerror(archive_.get()));
    if (!std::string_view(name).ends_with('/')) names.emplace_back(name);
  }
  return names;
}

bool ZipReader::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

std::string ZipReader::read(const std::string& name) const try {
  const Member member(zip_fopen(archive_.get(), name.c_str(), 0));
  if (!member) fail("{}", zip_strerror(archive_.get()));
  const std::size_t size =
      size_of(archive_.get(), zip_name_locate(archive_.get(), name.c_str(), 0));
  // Reserved memory is not touched, so a false size costs nothing.
  std::string contents;
  contents.reserve(size);
  std::array<char, chunk_bytes> chunk{};
  while (const zip_int64_t count = zip_fread(member.get(), chunk.data(), chunk.size())) {
    if (count < 0) fail("it is damaged: {}", zip_file_strerror(member.get()));
    if (contents.size() + count > size) fail("it is damaged: it is longer than {} bytes", size);
    contents.append(chunk.data(), count);
  }
  return contents;
} catch (const Error& error) {
  fail("member \"{}\": {}", name, error.what());
}

std::string ZipReader::read_text(const std::string& name) const {
  Allowance::for_file(archive_bytes_, least_text_bytes, fmt::format("member \"{}\"", name))
      .spend(size_of(archive_.get(), zip_name_locate(archive_.get(), name.c_str(), 0)));
  return read(name);
}

std::string write_zip(const std::map<std::string, std::string>& files, bool compressed) {
  if (files.empty()) {
    // libzip would write no archive at all.
    std::string end_record(end_record_magic);
    end_record.resize(end_record_bytes);
    return end_record;
  }
  const ZipSource buffer = make_source({});
  Archive archive = open_archive(buffer, ZIP_TRUNCATE);
  for (const auto& [name, contents] : files) {
    add_member(archive.get(), name, as_bytes(contents), compressed);
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail("cannot make a zip archive: {}", zip_strerror(closing));
  }
  zip_stat_t status{};
  zip_source_stat(buffer.get(), &status);
  std::string bytes(status.size, '\0');
  if (zip_source_open(buffer.get()) != 0 ||
      zip_source_read(buffer.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    fail("cannot make a zip archive: {}", zip_error_strerror(zip_source_error(buffer.get())));
  }
  return bytes;
}

}  // namespace plait
