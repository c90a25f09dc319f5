// What every file format shares: reading a file with errors that say what is wrong with it, and
// replacing one so that a failure never leaves half of it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"

namespace plait {

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// The extension with its dot, in lower case.
std::string suffix_of(const std::filesystem::path& path);

/// The contents of a file: mapped if it is a regular one, and read if it is a pipe.
class InputFile {
 public:
  /// Throws, naming `path`, if it is missing, unreadable, a folder or empty, and for what a failed
  /// download leaves: a Git LFS pointer or a web page.
  explicit InputFile(const std::filesystem::path& path);

  /// Valid while this object or a copy of it lives.
  [[nodiscard]] Bytes bytes() const { return bytes_; }

 private:
  std::shared_ptr<const void> owner_;
  Bytes bytes_;
};

/// parse(the file's bytes). Its errors gain the file's name.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const InputFile file(path);
  try {
    return parse(file.bytes());
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

/// What the first bytes show a file to be, such as "a PNG image"; empty if they show nothing.
std::string_view recognize(Bytes bytes);
/// Throws "it is not `expected`", adding what it is if recognize() can tell.
[[noreturn]] void fail_format(Bytes bytes, std::string_view expected);

/// Writes beside `path`, and takes its place on commit(). Without that, `path` stays as it was.
/// A symbolic link is followed, and a pipe or a device is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(Bytes bytes);
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  /// `path_` with its links resolved, and the file that is to take its place.
  std::filesystem::path target_;
  std::filesystem::path draft_;
  int descriptor_ = -1;
};

/// An OutputFile that holds `bytes`.
void replace_file(const std::filesystem::path& path, Bytes bytes);

}  // namespace plait
