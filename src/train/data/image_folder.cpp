// A dataset of images, with a folder for each class.
#include <algorithm>
#include <array>

#include "formats/image/pixels.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "train/data/augmentation.hpp"

namespace plait {
namespace {

namespace fs = std::filesystem;

struct Example {
  fs::path path;
  std::int64_t label;
};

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

/// Sorted, since the order of a listing differs from one disk to the next.
std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!is_hidden(entry.path())) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

void add_images(const fs::path& folder, std::int64_t label, std::vector<Example>& examples) {
  for (const fs::path& path : visible_entries(folder)) {
    if (fs::is_directory(path)) {
      add_images(path, label, examples);
    } else if (is_image_file(path)) {
      examples.push_back({path, label});
    }
  }
}

/// Fills `classes` if it is empty.
std::vector<Example> find_examples(const fs::path& folder, std::vector<std::string>& classes) try {
  const bool given = !classes.empty();
  std::vector<Example> examples;
  for (const fs::path& path : visible_entries(folder)) {
    if (!fs::is_directory(path)) continue;
    const std::string name = path.filename().string();
    if (!given) classes.push_back(name);
    const auto found = std::ranges::find(classes, name);
    if (found == classes.end()) fail("the folder {} is not among the classes", path.string());
    const std::size_t before = examples.size();
    add_images(path, found - classes.begin(), examples);
    if (!given && examples.size() == before) fail("there are no pictures in {}", path.string());
  }
  if (examples.empty())
    fail("{} must hold a folder of pictures for each class, but has none", folder.string());
  return examples;
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

}  // namespace

Dataset image_folder(const fs::path& folder, const ImageFolderOptions& options) {
  parse_size("image_folder", options.preprocess.size);
  check_augmentation(options.augmentation);
  ImageFolderOptions resolved = options;
  resolved.preprocess.device = Device();
  std::vector<Example> examples = find_examples(folder, resolved.classes);

  const std::int64_t size = std::ssize(examples);
  auto reader = [resolved, examples = std::move(examples)](Dataset::Indices indices,
                                                           std::optional<std::uint64_t> key) {
    Tensors images;
    std::vector<std::int64_t> labels;
    for (const std::int64_t index : indices) {
      const Tensor image = parse_file(examples[index].path, [&](Bytes bytes) {
        return to_8_bits(decode_image(bytes, {resolved.channels}));
      });
      DataRng rng(key.value_or(0), index);
      images.push_back(preprocess_augmented(image, key ? resolved.augmentation : Augmentation(),
                                            resolved.preprocess, rng));
      labels.push_back(examples[index].label);
    }
    return Tensors{concat(images), tensor(labels)};
  };
  return {size, std::move(reader), resolved.classes};
}

}  // namespace plait
