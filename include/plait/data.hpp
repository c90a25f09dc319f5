// Datasets and batching. A batch is a list of tensors on the CPU: the model's inputs, followed by
// the targets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/image.hpp"
#include "plait/io.hpp"

namespace plait {
namespace distributed {
class DistributedOptimizer;
}  // namespace distributed

/// A collection of indexed examples. It is immutable, and cheap to copy.
class Dataset {
 public:
  using Indices = std::span<const std::int64_t>;
  /// Builds the batch of the given examples, and may be called from several threads at once.
  /// Without a key it returns them unaugmented. With a key it may augment each example, in a way
  /// that depends only on the key and the example's index.
  using Reader = std::function<Tensors(Indices indices, std::optional<std::uint64_t> key)>;

  /// A dataset of `size` examples, which `reader` produces on demand.
  Dataset(std::int64_t size, Reader reader, std::vector<std::string> classes = {});
  /// Example i is row i of each tensor.
  explicit Dataset(const Tensors& tensors, std::vector<std::string> classes = {});

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The name of each label, if the examples came with names.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  /// The batch of the given examples. See Reader for `key`.
  [[nodiscard]] Tensors read(Indices indices, std::optional<std::uint64_t> key = {}) const;

  /// The dataset of the given examples, in the given order.
  [[nodiscard]] Dataset subset(std::vector<std::int64_t> indices) const;
  /// Holds out a random `fraction` of the examples, and returns {remaining, held out}. The choice
  /// depends only on `seed`, not on the global RNG, so every run holds out the same examples.
  [[nodiscard]] std::pair<Dataset, Dataset> split(double fraction, std::uint64_t seed = 0) const;

 private:
  std::int64_t size_;
  std::shared_ptr<const Reader> reader_;
  std::vector<std::string> classes_;
};

/// Reads an IDX file, the format of MNIST, gzipped or not. The array keeps its dtype.
Tensor load_idx(const std::filesystem::path& path, const ReadOptions& options = {});
/// The dataset of two IDX files. Inputs become float32, with bytes divided by 255, and images of
/// [height, width] gain a leading channel axis. Integer labels become int64.
Dataset idx_dataset(const std::filesystem::path& inputs, const std::filesystem::path& labels);

struct MnistOptions {
  /// Whether to read the training files, rather than the test files.
  bool train = true;
};
/// idx_dataset() of the files that MNIST, Fashion-MNIST and similar datasets keep in one folder.
Dataset mnist_dataset(const std::filesystem::path& folder, const MnistOptions& options = {});

/// Random changes to each image, drawn again in each epoch. The defaults change nothing.
struct Augmentation {
  /// If below 1, a random window with about the result's aspect ratio is cropped, and resized to
  /// the result's size. Its area is at least this fraction of the area of the largest such window.
  double crop = 1;
  /// Mirrors each image from left to right, with probability one half.
  bool flip = false;
  /// Scales the brightness by a random factor from 1 - `brightness` to 1 + `brightness`.
  double brightness = 0;
  /// As `brightness`, for the contrast.
  double contrast = 0;
  /// As `brightness`, for the saturation.
  double saturation = 0;
  /// Rotates the hue either way, by up to this fraction of the colour circle. At most 0.5.
  double hue = 0;
};

struct ImageFolderOptions {
  /// Its `size` must be set. Its `device` is ignored.
  PreprocessOptions preprocess{.size = 224};
  /// 3 for RGB or 1 for grey.
  int channels = 3;
  Augmentation augmentation{};
  /// A class's label is its index in this list. The default is the sorted names of the folders.
  std::vector<std::string> classes{};
};
/// The dataset of the PNG and JPEG files under `folder`, which has one subfolder for each class.
/// The images may have any size, and be at any depth. Hidden files and files that are not images
/// are skipped. An image is decoded each time that it is read, which throws, naming the file, if it
/// is damaged or in another format.
Dataset image_folder(const std::filesystem::path& folder, const ImageFolderOptions& options = {});

struct DataLoaderOptions {
  std::int64_t batch_size = 32;
  bool shuffle = true;
  /// Lets the dataset augment its examples.
  bool augment = true;
  /// Drops the last batch if it is not full.
  bool drop_last = false;
  /// The number of batches prepared ahead, each on its own thread. It never affects their contents.
  int prefetch = 2;
};

/// Splits a dataset into batches: `for (const Tensors& batch : loader)` is one epoch.
class DataLoader {
 public:
  /// The remaining batches of an epoch. Copies share the position. fork() waits for batches that
  /// are being prefetched, and the child process can continue the epoch.
  class Iterator {
   public:
    using value_type = Tensors;
    using difference_type = std::ptrdiff_t;

    /// Waits for the current batch, and rethrows any exception from preparing it.
    const Tensors& operator*() const;
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const;

   private:
    friend class DataLoader;
    struct State;
    std::shared_ptr<State> state_;
  };

  explicit DataLoader(Dataset dataset, const DataLoaderOptions& options = {});

  /// The number of batches in an epoch.
  [[nodiscard]] std::int64_t size() const;
  /// A key for epoch(). It takes one draw from the global RNG, unless the loader neither shuffles
  /// nor augments.
  [[nodiscard]] std::uint64_t draw_key() const;
  /// The epoch whose order and augmentation are determined by `key`, starting at batch `first`.
  [[nodiscard]] Iterator epoch(std::uint64_t key, std::int64_t first = 0) const;
  /// Starts a new epoch.
  [[nodiscard]] Iterator begin() const { return epoch(draw_key()); }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  friend class distributed::DistributedOptimizer;

  Dataset dataset_;
  DataLoaderOptions options_;
  /// Set if a rank gets only its shard of each batch. Receives the shard's fraction of the batch.
  std::function<void(double)> on_share_;
};

}  // namespace plait
