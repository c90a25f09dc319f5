// Atomic file replacement: a failure never leaves a partly written file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace plait {

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Writes a temporary file, which commit() renames to `path`. Until then, `path` is unchanged. A
/// symbolic link is followed, and a pipe or a device is written directly.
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
  /// `path_` with its links resolved.
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

/// Writes `bytes` through an OutputFile, and commits it.
void replace_file(const std::filesystem::path& path, Bytes bytes);

}  // namespace plait
