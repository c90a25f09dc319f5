// Datasets of tensors with a row for each example, and subsets of datasets.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/graph/node.hpp"
#include "core/support/fail.hpp"
#include "core/tensor/layout.hpp"
#include "plait/data.hpp"
#include "train/data/data_rng.hpp"

namespace plait {
namespace {

std::int64_t common_rows(const Tensors& tensors) {
  if (tensors.empty()) fail("Dataset: it needs at least one tensor");
  for (const Tensor& x : tensors) {
    if (x.ndim() == 0 || x.shape(0) != tensors[0].shape(0)) {
      fail("Dataset: each tensor needs one row for each example, but they are {} and {}",
           to_string(tensors[0].shape()), to_string(x.shape()));
    }
  }
  return tensors[0].shape(0);
}

/// Like take(), but avoids the thread pool, which the training step is using at the same time.
Tensor copy_rows(const Tensor& x, Dataset::Indices indices) {
  Shape shape = x.shape();
  shape[0] = std::ssize(indices);
  Tensor rows = allocate_tensor(shape, x.dtype());
  if (rows.size() == 0) return rows;
  const std::size_t row_bytes = byte_size(x.dtype(), x.size() / x.shape(0));
  auto* to = mutable_data<std::uint8_t>(rows);
  for (const std::int64_t index : indices) {
    std::memcpy(to, static_cast<const std::uint8_t*>(x.data()) + index * row_bytes, row_bytes);
    to += row_bytes;
  }
  return rows;
}

Dataset::Reader rows_of(Tensors tensors) {
  for (Tensor& x : tensors) x = x.detach().to(Device()).contiguous();
  return [tensors = std::move(tensors)](Dataset::Indices indices, std::optional<std::uint64_t>) {
    Tensors batch;
    for (const Tensor& x : tensors) batch.push_back(copy_rows(x, indices));
    return batch;
  };
}

void check_indices(Dataset::Indices indices, std::int64_t size) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= size) fail("a dataset of {} examples has no example {}", size, index);
  }
}

}  // namespace

Dataset::Dataset(std::int64_t size, Reader reader, std::vector<std::string> classes)
    : size_(size),
      reader_(std::make_shared<const Reader>(std::move(reader))),
      classes_(std::move(classes)) {
  if (size < 0 || !*reader_) fail("Dataset: it needs a size of 0 or more, and a reader");
}

Dataset::Dataset(const Tensors& tensors, std::vector<std::string> classes)
    : Dataset(common_rows(tensors), rows_of(tensors), std::move(classes)) {}

Tensors Dataset::read(Indices indices, std::optional<std::uint64_t> key) const {
  if (indices.empty()) fail("a batch needs at least one example");
  check_indices(indices, size_);
  const DeviceScope on_the_cpu{Device()};
  Tensors batch = (*reader_)(indices, key);
  if (common_rows(batch) != std::ssize(indices)) {
    fail("Dataset: its reader was asked for {} examples, and gave {}", indices.size(),
         batch[0].shape(0));
  }
  return batch;
}

Dataset Dataset::subset(std::vector<std::int64_t> indices) const {
  check_indices(indices, size_);
  const std::int64_t size = std::ssize(indices);
  Reader reader = [whole = reader_, chosen = std::move(indices)](Indices wanted,
                                                                 std::optional<std::uint64_t> key) {
    std::vector<std::int64_t> originals;
    for (const std::int64_t index : wanted) originals.push_back(chosen[index]);
    return (*whole)(originals, key);
  };
  return {size, std::move(reader), classes_};
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, std::uint64_t seed) const {
  if (!(fraction > 0 && fraction < 1))
    fail("the share of examples to hold out must be between 0 and 1, not {}", fraction);
  const std::int64_t held = std::llround(fraction * static_cast<double>(size_));
  if (held == 0 || held == size_)
    fail("holding out {} of {} examples leaves one of the parts empty", fraction, size_);
  const std::vector<std::int64_t> order = shuffled(size_, seed);
  const auto part = [this](std::vector<std::int64_t> indices) {
    std::ranges::sort(indices);
    return subset(std::move(indices));
  };
  return {part({order.begin() + held, order.end()}), part({order.begin(), order.begin() + held})};
}

}  // namespace plait
