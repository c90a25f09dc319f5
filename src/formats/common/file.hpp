// What every file format shares: reading a file with errors that say what is wrong with it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/support/fail.hpp"
#include "core/support/output_file.hpp"

namespace plait {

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
  /// Copies a part of bytes() without mapping it in, so that it is in memory only once. Throws
  /// unless the path still names the same, unchanged file.
  void read(std::size_t offset, std::span<std::byte> destination) const;
  /// Throws if the file was written to since it was opened, which bytes() would show. It may have
  /// been replaced or deleted.
  void require_unchanged() const;

  /// Identifies the file, and changes when the file is written to.
  struct Version {
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    std::int64_t size = 0;
    std::int64_t modified_seconds = 0;
    std::int64_t modified_nanoseconds = 0;

    bool operator==(const Version&) const = default;
  };

 private:
  std::filesystem::path path_;
  /// Empty for a pipe.
  std::optional<Version> version_;
  std::shared_ptr<const void> owner_;
  Bytes bytes_;
};

/// Runs action(), and rethrows its errors and std::bad_alloc as "cannot `verb` `name`: ...".
template <class Action>
auto attempt(std::string_view verb, const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("cannot {} {}: {}", verb, name, error.what());
  } catch (const std::bad_alloc&) {
    fail("cannot {} {}: there is not enough memory", verb, name);
  }
}

/// Calls `parse` on the file's bytes, and adds the file's name to errors.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const InputFile file(path);
  auto result = attempt("read", path.string(), [&] { return parse(file.bytes()); });
  file.require_unchanged();
  return result;
}

/// The file type that the magic bytes indicate, such as "a PNG image"; empty if they match none.
std::string_view recognize(Bytes bytes);
/// Throws "it is not `expected`", adding what it is if recognize() can tell.
[[noreturn]] void fail_format(Bytes bytes, std::string_view expected);

}  // namespace plait
