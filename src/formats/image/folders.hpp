// Finding the pictures in a folder.
#pragma once

#include <filesystem>
#include <vector>

namespace plait {

/// Sorted, since the order of a listing differs from one disk to the next.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);
/// Those in its subfolders too.
std::vector<std::filesystem::path> pictures_in(const std::filesystem::path& folder);

}  // namespace plait
