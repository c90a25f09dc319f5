// Zip archives, through libzip.
#include "formats/zip.hpp"

#include <zip.h>

#include <array>
#include <memory>
#include <optional>

namespace plait {
namespace {

template <class T, auto release>
using Handle = std::unique_ptr<T, decltype([](T* handle) { release(handle); })>;
using Source = Handle<zip_source_t, zip_source_free>;
using Archive = Handle<zip_t, zip_discard>;
using Member = Handle<zip_file_t, zip_fclose>;

/// An archive of nothing is its end record alone.
constexpr std::string_view end_record_magic = "PK\x05\x06";
constexpr std::size_t end_record_bytes = 22;
/// Large enough that the calls cost nothing, and small enough for the stack.
constexpr std::size_t chunk_bytes = 1 << 16;

Source make_source(Bytes bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr));
  if (!archive) fail("it is truncated or damaged: the zip archive has no valid list of contents");
  // The archive took over one reference, and `source` still needs its own.
  zip_source_keep(source.get());
  return archive;
}

/// Grows with what is really there, and not by the size that the archive claims. Returns nothing
/// if `read` fails.
template <class Stream, class Read>
std::optional<std::string> read_all(Stream* stream, Read read) {
  std::string contents;
  std::array<char, chunk_bytes> chunk{};
  while (const zip_int64_t count = read(stream, chunk.data(), chunk.size())) {
    if (count < 0) return std::nullopt;
    contents.append(chunk.data(), count);
  }
  return contents;
}

void add_member(zip_t* archive, const std::string& name, Bytes contents, bool compressed) {
  if (name.find('\0') != std::string::npos) fail("a name in a zip archive cannot hold a NUL");
  const Source source = make_source(contents);
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source.get(), ZIP_FL_ENC_GUESS);
  if (index >= 0) zip_source_keep(source.get());
  const int method = compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  if (index < 0 || zip_set_file_compression(archive, index, method, 0) != 0) {
    fail("cannot add \"{}\" to a zip archive: {}", name, zip_strerror(archive));
  }
}

}  // namespace

bool is_zip(Bytes bytes) {
  return as_text(bytes).starts_with("PK\x03\x04") || as_text(bytes).starts_with(end_record_magic);
}

ZipReader::ZipReader(Bytes bytes) : archive_(open_archive(make_source(bytes), ZIP_RDONLY)) {}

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
  std::optional<std::string> contents = read_all(member.get(), zip_fread);
  if (!contents) fail("it is damaged: {}", zip_file_strerror(member.get()));
  return *std::move(contents);
} catch (const Error& error) {
  fail("member \"{}\": {}", name, error.what());
}

void read_zip(Bytes bytes, const std::function<void(std::string_view, Bytes)>& visit) {
  const ZipReader archive(bytes);
  for (const std::string& name : archive.names()) {
    const std::string contents = archive.read(name);
    try {
      visit(name, as_bytes(contents));
    } catch (const Error& error) {
      fail("member \"{}\": {}", name, error.what());
    }
  }
}

std::string write_zip(const std::map<std::string, std::string>& files, bool compressed) {
  if (files.empty()) {
    // libzip would write no archive at all.
    std::string end_record(end_record_magic);
    end_record.resize(end_record_bytes);
    return end_record;
  }
  const Source buffer = make_source({});
  Archive archive = open_archive(buffer, ZIP_TRUNCATE);
  for (const auto& [name, contents] : files) {
    add_member(archive.get(), name, as_bytes(contents), compressed);
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail("cannot make a zip archive: {}", zip_strerror(closing));
  }
  zip_source_open(buffer.get());
  std::optional<std::string> bytes = read_all(buffer.get(), zip_source_read);
  if (!bytes) {
    fail("cannot make a zip archive: {}", zip_error_strerror(zip_source_error(buffer.get())));
  }
  return *std::move(bytes);
}

}  // namespace plait
