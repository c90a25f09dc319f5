// Zip archives in memory.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/common/file.hpp"

struct zip;

namespace plait {

bool is_zip(Bytes bytes);

/// An archive whose files are read by name. `bytes` must outlive it.
class ZipReader {
 public:
  /// Throws if the archive would expand to far more than its own size, or if a name is damaged.
  explicit ZipReader(Bytes bytes);

  /// The names of its files, in the archive's order.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name) const;
  /// The file's contents, verified by their checksum. Errors name the file.
  [[nodiscard]] std::string read(const std::string& name) const;
  /// As read(), but with the lower size limit for text that will be parsed.
  [[nodiscard]] std::string read_text(const std::string& name) const;

 private:
  std::shared_ptr<zip> archive_;
  std::size_t archive_bytes_;
};

/// The bytes of an archive that has these files, keyed by name.
std::string write_zip(const std::map<std::string, std::string>& files, bool compressed);

}  // namespace plait
