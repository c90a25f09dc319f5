#include "train/checkpoint.hpp"

#include <unordered_set>

#include "core/support/fail.hpp"
#include "nn/support.hpp"
#include "plait/creation.hpp"
#include "plait/io.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

constexpr const char* version_key = "plait_checkpoint";
/// Increase it when a reader of the old format would misread the new one.
constexpr const char* version = "1";

TensorMap gather(const nn::Module& model, const CheckpointOptions& options) {
  TensorMap all;
  put_section(all, "model.", model.state_dict());
  if (options.schedule) put_section(all, "schedule.", options.schedule->state_dict());
  if (options.optimizer) {
    put_section(all, "optimizer.", options.optimizer->state_dict());
    all["random"] = tensor({get_rng_state()}, Shape{}, {.device = Device()});
  }
  return all;
}

void restore(const TensorMap& all, nn::Module& model, const CheckpointOptions& options) {
  const auto required = [&](const std::string& name) {
    TensorMap section = get_section(all, name + ".");
    if (section.empty()) fail("it was saved with no {}", name);
    return section;
  };
  model.load_state_dict(get_section(all, "model."));
  // Loading a schedule sets the learning rate, so the optimiser's saved rate must be loaded after
  // it.
  if (options.schedule) options.schedule->load_state_dict(required("schedule"));
  if (options.optimizer) {
    options.optimizer->load_state_dict(required("optimizer"));
    if (!all.contains("random")) fail("it lacks the random state");
    set_rng_state(all.at("random").item<std::uint64_t>());
  }
}

std::string describe_batching(const std::vector<std::int64_t>& batching) {
  return fmt::format("{} {} examples in {} batches of {}", batching[0],
                     batching[2] != 0 ? "shuffled" : "ordered", batching[3], batching[1]);
}

}  // namespace

void put_section(TensorMap& whole, const std::string& prefix, const TensorMap& section) {
  for (const auto& [name, value] : section) whole.insert_or_assign(prefix + name, value);
}

TensorMap get_section(const TensorMap& whole, const std::string& prefix) {
  TensorMap section;
  for (const auto& [name, value] : whole) {
    if (name.starts_with(prefix)) section.emplace(name.substr(prefix.size()), value);
  }
  return section;
}

void require_complete_checkpoints(const nn::Module& model, const optim::Optimizer& optimizer) {
  std::unordered_set<const detail::Node*> saved;
  for (const Tensor& x : nn::parameters_and_buffers(model)) saved.insert(&x.node());
  const Tensors& trained = optimizer.parameters();
  for (std::size_t i = 0; i < trained.size(); ++i) {
    if (saved.contains(&trained[i].node())) continue;
    fail("a checkpoint would lack the optimiser's parameter {}, of {}: register it in the model", i,
         to_string(trained[i].shape()));
  }
}

void save_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                     const CheckpointOptions& options, const TensorMap& extra) {
  if (options.optimizer) require_complete_checkpoints(model, *options.optimizer);
  TensorMap all = gather(model, options);
  put_section(all, "extra.", extra);
  save_safetensors(path, all, {.metadata = {{version_key, version}}});
}

TensorMap read_checkpoint(const std::filesystem::path& path) {
  const Metadata metadata = load_safetensors_metadata(path);
  const auto found = metadata.find(version_key);
  if (found == metadata.end()) {
    fail("{} is not a checkpoint; for plain weights, use load_safetensors() and load_state_dict()",
         path.string());
  }
  if (found->second != version) {
    fail("{} is a checkpoint of format {}, and this version of plait reads format {}",
         path.string(), found->second, version);
  }
  return load_safetensors(path, {Device()});
}

TensorMap restore_checkpoint(const TensorMap& all, const std::filesystem::path& path,
                             nn::Module& model, const CheckpointOptions& options) {
  const TensorMap before = gather(model, options);
  try {
    restore(all, model, options);
  } catch (const Error& error) {
    restore(before, model, options);
    fail("cannot load the checkpoint {}: {}", path.string(), error.what());
  }
  return get_section(all, "extra.");
}

TensorMap load_checkpoint(const std::filesystem::path& path, nn::Module& model,
                          const CheckpointOptions& options) {
  return restore_checkpoint(read_checkpoint(path), path, model, options);
}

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
