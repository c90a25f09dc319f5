// What every file format shares: reading a file with errors that say what is wrong with it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"
#include "core/output_file.hpp"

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

 private:
  std::shared_ptr<const void> owner_;
  Bytes bytes_;
};

/// step(), whose errors and lack of memory become "cannot `verb` `name`: ...".
template <class Step>
auto attempt(std::string_view verb, const std::string& name, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    fail("cannot {} {}: {}", verb, name, error.what());
  } catch (const std::bad_alloc&) {
    fail("cannot {} {}: there is not enough memory", verb, name);
  }
}

/// parse(the file's bytes). Its errors gain the file's name.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const InputFile file(path);
  return attempt("read", path.string(), [&] { return parse(file.bytes()); });
}

/// What the first bytes show a file to be, such as "a PNG image"; empty if they show nothing.
std::string_view recognize(Bytes bytes);
/// Throws "it is not `expected`", adding what it is if recognize() can tell.
[[noreturn]] void fail_format(Bytes bytes, std::string_view expected);

}  // namespace plait
