#include "train/checkpoint.hpp"

#include <unordered_set>

#include "core/support/fail.hpp"
#include "plait/creation.hpp"
#include "plait/io.hpp"
#include "plait/random.hpp"
#include "train/sections.hpp"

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

}  // namespace

void require_complete_checkpoints(const nn::Module& model, const optim::Optimizer& optimizer) {
  std::unordered_set<const detail::Node*> saved;
  for (const nn::NamedTensors& list : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& [name, cell] : list) saved.insert(&cell.node());
  }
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

}  // namespace plait
