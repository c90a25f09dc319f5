// A dataset of images, with a folder for each class.
#include <algorithm>

#include "formats/image/folders.hpp"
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
    for (fs::path& picture : pictures_in(path))
      examples.push_back({std::move(picture), found - classes.begin()});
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
