// Zip archives in memory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/file.hpp"

struct zip;

namespace plait {

bool is_zip(Bytes bytes);

/// An archive whose files are read by name. `bytes` must outlive it.
class ZipReader {
 public:
  explicit ZipReader(Bytes bytes);

  /// Those of its files, in the archive's order.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name) const;
  /// The checked contents. Errors name the file.
  [[nodiscard]] std::string read(const std::string& name) const;

 private:
  std::shared_ptr<zip> archive_;
};

/// Calls `visit` with the name and the checked contents of each file. Its errors gain the name.
void read_zip(Bytes bytes, const std::function<void(std::string_view, Bytes)>& visit);
/// An archive of files by their names.
std::string write_zip(const std::map<std::string, std::string>& files, bool compressed);

}  // namespace plait
