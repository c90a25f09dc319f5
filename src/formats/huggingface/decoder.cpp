// From a config.json to a DecoderConfig. The fallbacks are those of transformers.
#include "formats/common/limits.hpp"
#include "formats/common/native_decoder.hpp"
#include "formats/huggingface/architectures.hpp"

namespace plait::huggingface {
namespace {

/// It may lengthen `context`.
nn::RopeFrequencies rope_in(const Settings& config, std::int64_t head_size, std::int64_t& context) {
  const Settings rope =
      config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Settings* settings : {&config, &rope}) {
    if (settings->positive("partial_rotary_factor", 1) != 1)
      settings->refuse("partial_rotary_factor");
  }
  nn::RopeFrequencies result(head_size,
                             rope.positive("rope_theta", config.positive("rope_theta", 1e4)));
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  const std::string original_key = "original_max_position_embeddings";
  const auto original =
      static_cast<double>(config.size(original_key, rope.size(original_key, context)));
  if (type == "linear") {
    result.scale_linearly(rope.positive("factor"));
  } else if (type == "llama3") {
    result.scale_as_llama3({rope.positive("factor"), original, rope.positive("low_freq_factor"),
                            rope.positive("high_freq_factor")});
  } else if (type == "yarn") {
    const double factor = rope.positive("factor", static_cast<double>(context) / original);
    result.scale_as_yarn(
        {factor, original, rope.positive("beta_slow", 1), rope.positive("beta_fast", 32)},
        rope.flag("truncate", true));
    if (rope.has("mscale") && rope.has("mscale_all_dim")) {
      result.amplitude = nn::yarn_amplitude(factor, rope.positive("mscale")) /
                         nn::yarn_amplitude(factor, rope.positive("mscale_all_dim"));
    }
    result.amplitude = rope.positive("attention_factor", result.amplitude);
    context = std::max(context, static_cast<std::int64_t>(std::min(original * factor, 0x1p31)));
  } else if (type != "default") {
    rope.refuse(type_key);
  }
  return result;
}

std::vector<std::int64_t> windows_in(const Settings& config, const std::string& type) {
  std::vector<std::int64_t> windows(
      checked_count("num_hidden_layers", config.size("num_hidden_layers")));
  const bool is_qwen = type.starts_with("qwen");
  if (type == "llama" || config.has_null("sliding_window") ||
      (is_qwen && !config.flag("use_sliding_window", false)))
    return windows;
  const std::int64_t window = config.size("sliding_window", 4096);
  const std::int64_t first = is_qwen ? config.integer("max_window_layers", 28) : 0;
  const std::vector<std::string> kinds = config.texts("layer_types");
  if (!kinds.empty() && kinds.size() != windows.size()) config.refuse("layer_types");
  for (std::int64_t i = 0; i < std::ssize(windows); ++i) {
    if (kinds.empty() ? i >= first : kinds[i] == "sliding_attention") windows[i] = window;
  }
  return windows;
}

}  // namespace

ModelDefinition import_decoder(const Folder& folder, const LoadOptions& options) {
  const Settings& config = folder.config;
  if (const std::string name = folder.architecture();
      !name.empty() && !name.ends_with("ForCausalLM"))
    throw Unsupported(fmt::format("the architecture \"{}\"", name));
  if (!config.flag("is_causal", true)) config.refuse("is_causal");
  const std::string type = config.text("model_type");
  const std::int64_t width = config.size("hidden_size");
  const std::int64_t heads = config.size("num_attention_heads");
  const std::int64_t head_size = config.size("head_dim", type == "qwen3" ? 128 : width / heads);
  GenerationConfig generation = folder.generation();
  std::int64_t context = config.size("max_position_embeddings");
  const nn::DecoderConfig decoder{.vocabulary = config.size("vocab_size"),
                                  .width = width,
                                  .feed_forward_width = config.size("intermediate_size"),
                                  .heads = heads,
                                  .key_heads = config.size("num_key_value_heads", heads),
                                  .head_size = head_size,
                                  .norm_eps = config.positive("rms_norm_eps", 1e-6),
                                  .activation = config.activation("hidden_act", "silu"),
                                  .rope = rope_in(config, head_size, context),
                                  .windows = windows_in(config, type),
                                  .ties_embedding = config.flag("tie_word_embeddings", false)};
  generation.context_length = context;
  nn::PretrainedWeights weights = folder.weights();
  weights.ignore("rotary_emb.inv_freq");
  return define_decoder(decoder, std::move(weights), generation, options);
}

}  // namespace plait::huggingface
