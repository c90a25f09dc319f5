// Zip archives in memory.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "formats/file.hpp"

namespace plait {

bool is_zip(Bytes bytes);
/// Calls `visit` with the name and the checked contents of each file. Its errors gain the name.
void read_zip(Bytes bytes, const std::function<void(std::string_view, Bytes)>& visit);
/// An archive of files by their names.
std::string write_zip(const std::map<std::string, std::string>& files, bool compressed);

}  // namespace plait
