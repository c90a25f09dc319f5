#include "formats/image/folders.hpp"

#include <algorithm>
#include <array>

#include "formats/common/file.hpp"

namespace plait {
namespace {

namespace fs = std::filesystem;

/// Such as .DS_Store, ._photo.jpg, .ipynb_checkpoints, and what unpacking a Mac's archive leaves.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

/// Includes formats that plait cannot decode: an error is better than a class that silently
/// shrinks.
bool is_image_file(const fs::path& path) {
  constexpr auto suffixes =
      std::to_array<std::string_view>({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".avif", ".bmp",
                                       ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"});
  return std::ranges::count(suffixes, suffix_of(path)) > 0;
}

[[noreturn]] void fail_to_list(const fs::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

}  // namespace

std::vector<fs::path> visible_entries(const fs::path& folder) try {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!is_hidden(entry.path())) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
} catch (const fs::filesystem_error& error) {
  fail_to_list(error);
}

std::vector<fs::path> pictures_in(const fs::path& folder) try {
  std::vector<fs::path> pictures;
  for (const fs::path& path : visible_entries(folder)) {
    if (fs::is_directory(path)) {
      std::ranges::move(pictures_in(path), std::back_inserter(pictures));
    } else if (is_image_file(path)) {
      pictures.push_back(path);
    }
  }
  return pictures;
} catch (const fs::filesystem_error& error) {
  fail_to_list(error);
}

}  // namespace plait
