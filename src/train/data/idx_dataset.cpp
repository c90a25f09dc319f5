// Datasets of IDX files. The data stays in memory as bytes, and each batch is converted to floats.
#include <algorithm>

#include "core/graph/node.hpp"
#include "core/support/fail.hpp"
#include "plait/data.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// A plain loop, which leaves the thread pool to the training step.
Tensor to_unit_range(const Tensor& bytes) {
  Tensor floats = allocate_tensor(bytes.shape(), DType::float32);
  std::ranges::transform(std::span(static_cast<const std::uint8_t*>(bytes.data()), bytes.size()),
                         mutable_data<float>(floats),
                         [](std::uint8_t byte) { return static_cast<float>(byte) / 255; });
  return floats;
}

/// Some mirrors and unpackers write "train-images.idx3-ubyte".
std::filesystem::path find_file(const std::filesystem::path& folder, std::string_view part,
                                std::string_view kind, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* suffix : {"", ".gz"}) {
      std::filesystem::path path =
          folder / fmt::format("{}-{}{}idx{}-ubyte{}", part, kind, separator, rank, suffix);
      if (std::error_code error; std::filesystem::is_regular_file(path, error)) return path;
    }
  }
  fail("there is no file {}-{}-idx{}-ubyte, with or without .gz, in {}", part, kind, rank,
       folder.string());
}

}  // namespace

Dataset idx_dataset(const std::filesystem::path& inputs, const std::filesystem::path& labels) {
  Tensor x = load_idx(inputs, {Device()});
  const Tensor y = load_idx(labels, {Device()});
  if (x.ndim() < 2 || y.ndim() == 0 || x.shape(0) != y.shape(0)) {
    fail("{} holds {} and {} holds {}, which are not inputs and their labels", inputs.string(),
         to_string(x.shape()), labels.string(), to_string(y.shape()));
  }
  if (x.ndim() == 3) x = expand_dims(x, 1);
  const Dataset stored({x, is_integer(y.dtype()) ? y.astype(DType::int64) : y});
  return {stored.size(), [stored](Dataset::Indices indices, std::optional<std::uint64_t>) {
            Tensors batch = stored.read(indices);
            batch[0] = batch[0].dtype() == DType::uint8 ? to_unit_range(batch[0])
                                                        : batch[0].astype(DType::float32);
            return batch;
          }};
}

Dataset mnist_dataset(const std::filesystem::path& folder, const MnistOptions& options) {
  const std::string_view part = options.train ? "train" : "t10k";
  const std::filesystem::path images = find_file(folder, part, "images", 3);
  return idx_dataset(images, find_file(folder, part, "labels", 1));
}

}  // namespace plait
