#include "train/position.hpp"

#include "core/support/fail.hpp"
#include "plait/creation.hpp"
#include "train/sections.hpp"

namespace plait {
namespace {

std::string describe_batching(const std::vector<std::int64_t>& batching) {
  return fmt::format("{} {} examples in {} batches of {}", batching[0],
                     batching[2] != 0 ? "shuffled" : "ordered", batching[3], batching[1]);
}

}  // namespace

TensorMap Position::to_tensors() const {
  const DeviceScope on_the_cpu{Device()};
  const auto scalar = [](auto value) { return tensor({value}, Shape{}); };
  TensorMap tensors{{"epoch", scalar(progress.epoch)},
                    {"step", scalar(progress.step)},
                    {"key", scalar(key)},
                    {"examples", scalar(totals.examples)},
                    {"batching", tensor(batching)}};
  for (const auto& [name, sum] : totals.sums) tensors["sums." + name] = scalar(sum);
  for (const auto& [name, count] : totals.counts) {
    if (count != static_cast<double>(totals.examples)) tensors["counts." + name] = scalar(count);
  }
  for (const auto& [name, column] : progress.history.columns)
    tensors["history." + name] = tensor(column);
  put_section(tensors, "state.", progress.state);
  return tensors;
}

void Position::restore(const TensorMap& tensors) {
  const auto get = [&](const char* name) {
    if (!tensors.contains(name)) fail("it was not written by fit(): it lacks \"extra.{}\"", name);
    return tensors.at(name);
  };
  progress.epoch = get("epoch").item<std::int64_t>();
  progress.step = get("step").item<std::int64_t>();
  key = get("key").item<std::uint64_t>();
  totals.examples = get("examples").item<std::int64_t>();
  const auto saved = get("batching").to_vector<std::int64_t>();
  if (saved.size() != batching.size() || progress.epoch < 0 || progress.step < 0 ||
      progress.step >= saved.back()) {
    fail("it is damaged");
  }
  if (progress.step > 0 && saved != batching)
    fail("it stands within an epoch of {}, and this run has {}", describe_batching(saved),
         describe_batching(batching));

  for (const auto& [name, sum] : get_section(tensors, "sums.")) {
    const auto count = tensors.find("counts." + name);
    totals.sums[name] = sum.item<double>();
    totals.counts[name] = (count != tensors.end() ? count->second : get("examples")).item<double>();
  }
  for (const auto& [name, column] : get_section(tensors, "history.")) {
    if (column.size() != progress.epoch) fail("it is damaged: the history does not fit its epoch");
    progress.history.columns[name] = column.to_vector<double>();
  }
  progress.state = get_section(tensors, "state.");
}

}  // namespace plait
