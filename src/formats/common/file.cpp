// Files on POSIX: mapping them, and telling formats apart by their first bytes.
#include "formats/common/file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/support/names.hpp"

namespace plait {
namespace {

using namespace std::string_view_literals;

struct Magic {
  std::size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::array signatures{
    Magic{0, "\x89PNG\r\n\x1a\n", "a PNG image"},
    Magic{0, "\xff\xd8\xff", "a JPEG image"},
    Magic{0, "GIF8", "a GIF image"},
    Magic{8, "WEBP", "a WebP image"},
    Magic{4, "ftypheic", "a HEIC image"},
    Magic{4, "ftypavif", "an AVIF image"},
    Magic{0, "II*\0"sv, "a TIFF image"},
    Magic{0, "MM\0*"sv, "a TIFF image"},
    Magic{0, "\x93NUMPY", "a NumPy .npy file"},
    Magic{0, "PK\x03\x04", "a zip archive (as .npz, .pth and .keras files are)"},
    Magic{0, "\x89HDF", "an HDF5 file"},
    Magic{0, "\x1f\x8b\x08", "a gzip archive"},
    Magic{257, "ustar", "a tar archive (as the files of PyTorch 0.1 are)"},
    Magic{0, "GGUF", "a GGUF file"},
    Magic{4, "TFL3", "a TensorFlow Lite model"},
    Magic{0, "%PDF-", "a PDF document"},
    // The high half of the header's length, then the header's first characters.
    Magic{4, "\0\0\0\0{\""sv, "a safetensors file"},
};

bool is_web_page(std::string_view text) {
  constexpr std::string_view doctype = "<!doctype html";
  const std::size_t start = std::min(text.find_first_not_of(" \t\r\n\xef\xbb\xbf"), text.size());
  const std::string opening = lower_case(text.substr(start, doctype.size()));
  return opening == doctype || opening.starts_with("<html");
}

[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::string_view reason) {
  fail("cannot read {}: {}", path.string(), reason);
}

std::string errno_message() { return std::generic_category().message(errno); }

constexpr std::string_view changed = "it changed while it was being read";

using Stream =
    std::unique_ptr<std::FILE,
                    decltype([](std::FILE* file) { static_cast<void>(std::fclose(file)); })>;

Stream open_stream(const std::filesystem::path& path) {
  Stream file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_to_read(path, errno_message());
  return file;
}

InputFile::Version version_of(const struct stat& status) {
#ifdef __APPLE__
  const timespec& modified = status.st_mtimespec;
#else
  const timespec& modified = status.st_mtim;
#endif
  return {static_cast<std::uint64_t>(status.st_dev), status.st_ino, status.st_size, modified.tv_sec,
          modified.tv_nsec};
}

}  // namespace

std::string suffix_of(const std::filesystem::path& path) {
  return lower_case(path.extension().string());
}

InputFile::InputFile(const std::filesystem::path& path) : path_(path) {
  const Stream file = open_stream(path);
  struct stat status{};
  if (::fstat(::fileno(file.get()), &status) != 0) fail_to_read(path, errno_message());
  if (S_ISDIR(status.st_mode)) fail_to_read(path, "it is a folder, not a file");

  if (S_ISFIFO(status.st_mode)) {
    const auto contents = std::make_shared<std::string>();
    std::array<char, BUFSIZ> chunk{};
    while (std::feof(file.get()) == 0) {
      contents->append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
      if (std::ferror(file.get()) != 0) fail_to_read(path, errno_message());
    }
    owner_ = contents;
    bytes_ = as_bytes(*contents);
  } else if (const auto size = static_cast<std::size_t>(status.st_size); size > 0) {
    void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, ::fileno(file.get()), 0);
    if (address == MAP_FAILED) fail_to_read(path, errno_message());
    owner_ = std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); });
    bytes_ = {static_cast<const std::byte*>(address), size};
    version_ = version_of(status);
  }

  const std::string_view text = as_text(bytes_);
  if (text.empty()) fail_to_read(path, "the file is empty");
  if (text.starts_with("version https://git-lfs.")) {
    fail_to_read(path, "it is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  if (is_web_page(text)) {
    fail_to_read(path, "it is a web page, not the file itself; download it from its direct link");
  }
}

void InputFile::read(std::size_t offset, std::span<std::byte> destination) const {
  if (!version_) {
    std::ranges::copy(bytes_.subspan(offset, destination.size()), destination.begin());
    return;
  }
  // No descriptor is kept, since a model may have a file for each of thousands of tensors.
  const Stream file = open_stream(path_);
  const bool is_whole =
      ::fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) == 0 &&
      std::fread(destination.data(), 1, destination.size(), file.get()) == destination.size();
  struct stat status{};
  if (std::ferror(file.get()) != 0 || ::fstat(::fileno(file.get()), &status) != 0)
    fail_to_read(path_, errno_message());
  if (!is_whole || version_of(status) != version_) fail_to_read(path_, changed);
}

void InputFile::require_unchanged() const {
  struct stat status{};
  if (!version_ || ::stat(path_.c_str(), &status) != 0) return;
  const Version now = version_of(status);
  if (now.device == version_->device && now.inode == version_->inode && now != version_)
    fail_to_read(path_, changed);
}

std::string_view recognize(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  for (const auto& [offset, magic, description] : signatures) {
    if (text.size() > offset && text.substr(offset).starts_with(magic)) return description;
  }
  return {};
}

void fail_format(Bytes bytes, std::string_view expected) {
  const std::string_view found = recognize(bytes);
  if (found.empty()) fail("it is not {}", expected);
  fail("it is {}, not {}", found, expected);
}

}  // namespace plait
