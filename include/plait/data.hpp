// Examples to train on, and batches of them. A batch is a list of tensors on the CPU: the model's
// inputs, and then the targets.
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

/// Numbered examples. It is immutable, and cheap to copy.
class Dataset {
 public:
  using Indices = std::span<const std::int64_t>;
  /// Makes the batch of these examples, and may be called from several threads at once. With no
  /// key it gives them plain. With one it may vary each, by that key and its index alone.
  using Reader = std::function<Tensors(Indices indices, std::optional<std::uint64_t> key)>;

  Dataset(std::int64_t size, Reader reader, std::vector<std::string> classes = {});
  /// Example i is row i of each tensor.
  explicit Dataset(const Tensors& tensors, std::vector<std::string> classes = {});

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The name of each label, if the examples came with names.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  [[nodiscard]] Tensors read(Indices indices, std::optional<std::uint64_t> key = {}) const;

  [[nodiscard]] Dataset subset(std::vector<std::int64_t> indices) const;
  /// Holds out a random `fraction` of the examples: {the rest, those}. The choice depends on `seed`
  /// alone, and not on the process's random stream, so every run holds out the same.
  [[nodiscard]] std::pair<Dataset, Dataset> split(double fraction, std::uint64_t seed = 0) const;

 private:
  std::int64_t size_;
  std::shared_ptr<const Reader> reader_;
  std::vector<std::string> classes_;
};

/// Reads the format of the MNIST files, gzipped or not. The array keeps its dtype.
Tensor load_idx(const std::filesystem::path& path, const ReadOptions& options = {});
/// Inputs are float32, with bytes divided by 255, and pictures of [height, width] gain a channel
/// axis in front. Integer labels are int64.
Dataset idx_dataset(const std::filesystem::path& inputs, const std::filesystem::path& labels);

struct MnistOptions {
  /// The training files, or else the test files.
  bool train = true;
};
/// idx_dataset() of the files that MNIST, Fashion-MNIST and their like keep in one folder.
Dataset mnist_dataset(const std::filesystem::path& folder, const MnistOptions& options = {});

/// Random changes to a picture, drawn anew for each epoch. The defaults change nothing.
struct Augmentation {
  /// Below 1, a window of about the result's shape is cut out anywhere, and stretched to the size.
  /// It has at least this share of the area of the largest such window.
  double crop = 1;
  /// Mirrors half of the pictures from left to right.
  bool flip = false;
  /// Each is scaled by a factor from 1 - x to 1 + x.
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  /// The hue is turned by up to this share of the colour circle, at most 0.5, either way.
  double hue = 0;
};

struct ImageFolderOptions {
  /// It must have a size. Its device is ignored.
  PreprocessOptions preprocess{.size = 224};
  /// 3 for RGB or 1 for grey.
  int channels = 3;
  Augmentation augmentation{};
  /// The label of each class is its place in this list. The default is the folders' sorted names.
  std::vector<std::string> classes{};
};
/// The PNG and JPEG files, of any sizes, at any depth under one folder for each class. Hidden files
/// and those that are no pictures are passed over. A picture is decoded each time that it is read,
/// and that throws, naming the file, if it is damaged or of another format.
Dataset image_folder(const std::filesystem::path& folder, const ImageFolderOptions& options = {});

struct DataLoaderOptions {
  std::int64_t batch_size = 32;
  bool shuffle = true;
  /// Lets the dataset vary its examples.
  bool augment = true;
  /// Leaves out a last batch that is not full.
  bool drop_last = false;
  /// How many batches are made ahead, each on a thread of its own. It never changes the batches.
  int prefetch = 2;
};

/// Cuts a dataset into batches: `for (const Tensors& batch : loader)` is one epoch.
class DataLoader {
 public:
  /// The batches that are left of an epoch. A copy shares the position. fork() waits for those that
  /// are being made, and its child can go on with the epoch.
  class Iterator {
   public:
    using value_type = Tensors;
    using difference_type = std::ptrdiff_t;

    /// Waits for the batch, and throws what its making threw.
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
  /// A key for an epoch: one draw from the process's random stream, unless the loader neither
  /// shuffles nor augments.
  [[nodiscard]] std::uint64_t draw_key() const;
  /// The epoch whose order and variations follow from `key`, from its batch number `first` on.
  [[nodiscard]] Iterator epoch(std::uint64_t key, std::int64_t first = 0) const;
  [[nodiscard]] Iterator begin() const { return epoch(draw_key()); }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  friend class distributed::DistributedOptimizer;

  Dataset dataset_;
  DataLoaderOptions options_;
  /// Set if a rank gets only its part of each batch. It is told what share of the batch that is.
  std::function<void(double)> on_share_;
};

}  // namespace plait
