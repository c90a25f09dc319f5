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
  /// Throws if its files together would be far larger than it, or if a name is damaged.
  explicit ZipReader(Bytes bytes);

  /// Those of its files, in the archive's order.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name) const;
  /// The checked contents. Errors name the file.
  [[nodiscard]] std::string read(const std::string& name) const;
  /// Likewise, with the lower limit for what is then parsed.
  [[nodiscard]] std::string read_text(const std::string& name) const;

 private:
  std::shared_ptr<zip> archive_;
  std::size_t archive_bytes_;
};

/// An archive of files by their names.
std::string write_zip(const std::map<std::string, std::string>& files, bool compressed);

}  // namespace plait
