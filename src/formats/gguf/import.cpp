#include "formats/gguf/import.hpp"

#include <cmath>

#include "core/support/names.hpp"
#include "formats/common/elements.hpp"
#include "formats/common/limits.hpp"
#include "formats/common/native_decoder.hpp"
#include "formats/gguf/blocks.hpp"
#include "formats/gguf/file.hpp"
#include "ops/network/layers.hpp"
#include "ops/support.hpp"

namespace plait::gguf {
namespace {

constexpr std::string_view rope_divisors = "rope_freqs.weight";

/// The metadata of one architecture, whose keys start with its name.
struct Hyperparameters {
  const File& file;
  std::string architecture;

  [[nodiscard]] std::string key(std::string_view name) const {
    return fmt::format("{}.{}", architecture, name);
  }
  [[nodiscard]] std::int64_t size(std::string_view name,
                                  std::optional<std::int64_t> fallback = {}) const {
    const std::optional<std::int64_t> found =
        file.has(key(name)) ? file.integer(key(name)) : fallback;
    if (!found) fail("it lacks the setting \"{}\"", key(name));
    return checked_size(key(name), *found);
  }
  [[nodiscard]] double positive(std::string_view name, double fallback) const {
    const double number = file.number(key(name)).value_or(fallback);
    if (!std::isfinite(number) || number <= 0)
      fail("its setting \"{}\" must be positive, not {}", key(name), number);
    return number;
  }
  /// Throws if the setting is there with another value.
  void require(std::string_view name, std::int64_t value) const {
    if (const auto found = file.number(key(name)); found && *found != static_cast<double>(value))
      fail("its setting \"{}\" = {} is not supported", key(name), *found);
  }
};

nn::Weight read_weight(const TensorInfo& info) try {
  static const std::map<std::uint32_t, DType> floats{
      {0, DType::float32}, {1, DType::float16}, {30, DType::bfloat16}};
  const BlockFormat* const format = find_format(info.type);
  if (format == nullptr && !floats.contains(info.type))
    fail("ggml's type {} is not supported. Take a file in Q4_0, Q8_0 or a K-quant", info.type);
  const std::size_t size = format != nullptr ? stored_size(*format, info.shape)
                                             : packed_size(info.shape, floats.at(info.type));
  if (size > info.room.size())
    fail("it is truncated: it takes {} bytes, but there are {}", size, info.room.size());
  const Bytes bytes = info.room.first(size);
  if (format == nullptr) return unpack(bytes, info.shape, floats.at(info.type), {});
  if (info.shape.size() != 2) return decode(*format, bytes, info.shape);
  return repack(*format, bytes, info.shape);
} catch (const Error& error) {
  fail("tensor \"{}\": {}", info.name, error.what());
}

/// The name that transformers has for a tensor. One that it lacks stays as it is.
std::string usual_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> layers{
      {"token_embd", "model.embed_tokens"},
      {"output_norm", "model.norm"},
      {"output", "lm_head"},
      {"attn_norm", "input_layernorm"},
      {"attn_q", "self_attn.q_proj"},
      {"attn_k", "self_attn.k_proj"},
      {"attn_v", "self_attn.v_proj"},
      {"attn_output", "self_attn.o_proj"},
      {"attn_q_norm", "self_attn.q_norm"},
      {"attn_k_norm", "self_attn.k_norm"},
      {"ffn_norm", "post_attention_layernorm"},
      {"ffn_gate", "mlp.gate_proj"},
      {"ffn_up", "mlp.up_proj"},
      {"ffn_down", "mlp.down_proj"}};
  const std::string_view stem = name.substr(0, name.rfind('.'));
  const std::string_view block = stem.substr(0, stem.rfind('.') + 1);
  const auto found = layers.find(stem.substr(block.size()));
  if (found == layers.end() || (!block.empty() && !block.starts_with("blk.")))
    return std::string(name);
  return fmt::format("{}{}{}{}", block.empty() ? "" : "model.layers",
                     block.substr(block.empty() ? 0 : 3), found->second, name.substr(stem.size()));
}

/// In the files of "llama", the two rows of a query or a key that rotate together are neighbours.
/// This moves them to the two halves of their head.
nn::Weight with_pairs_apart(const nn::Weight& weight, std::int64_t head_size) {
  const auto reorder = [&](const Tensor& x) {
    return reshape(transpose(unflatten(x, 0, {-1, head_size / 2, 2}), 1, 2), x.shape());
  };
  const auto* packed = std::get_if<nn::PackedMatrix>(&weight);
  if (packed != nullptr) return packed->map(reorder);
  return reorder(std::get<Tensor>(weight));
}

const TensorInfo* find_tensor(const File& file, std::string_view name) {
  const auto found = std::ranges::find(file.tensors(), name, &TensorInfo::name);
  return found != file.tensors().end() ? &*found : nullptr;
}

nn::RopeFrequencies rope_of(const Hyperparameters& settings, std::int64_t head_size) {
  settings.require("rope.dimension_count", head_size);
  settings.require("rope.scaling.attn_factor", 1);
  settings.require("rope.scaling.yarn_log_multiplier", 0);
  nn::RopeFrequencies rope(head_size, settings.positive("rope.freq_base", 1e4));
  const std::string_view type =
      settings.file.text(settings.key("rope.scaling.type")).value_or("linear");
  if (type == "linear") {
    rope.scale_linearly(
        settings.positive("rope.scaling.factor", settings.positive("rope.scale_linear", 1)));
  } else if (type == "yarn") {
    const std::int64_t original =
        settings.size("rope.scaling.original_context_length", settings.size("context_length"));
    rope.scale_as_yarn({settings.positive("rope.scaling.factor", 1), static_cast<double>(original),
                        settings.positive("rope.scaling.yarn_beta_slow", 1),
                        settings.positive("rope.scaling.yarn_beta_fast", 32)},
                       true);
  } else if (type != "none") {
    fail("its rope scaling \"{}\" is not supported", type);
  }
  if (const TensorInfo* const info = find_tensor(settings.file, rope_divisors)) {
    if (info->shape != Shape{head_size / 2})
      fail("its tensor \"{}\" does not fit its heads", rope_divisors);
    std::ranges::transform(rope.angles, std::get<Tensor>(read_weight(*info)).to_vector<float>(),
                           rope.angles.begin(), std::divides());
  }
  return rope;
}

nn::DecoderConfig config_of(const Hyperparameters& settings) {
  const std::int64_t width = settings.size("embedding_length");
  const std::int64_t heads = settings.size("attention.head_count");
  const std::int64_t head_size = settings.size("attention.key_length", width / heads);
  settings.require("attention.value_length", head_size);
  settings.require("attention.causal", 1);
  settings.require("expert_count", 0);
  settings.require("pooling_type", 0);
  const TensorInfo* const embedding = find_tensor(settings.file, "token_embd.weight");
  if (embedding == nullptr || embedding->shape.empty())
    fail("it lacks the tensor \"token_embd.weight\"");
  // As in llama.cpp, these architectures have no sliding window.
  return {.vocabulary = checked_size("vocabulary", embedding->shape[0]),
          .width = width,
          .feed_forward_width = settings.size("feed_forward_length"),
          .heads = heads,
          .key_heads = settings.size("attention.head_count_kv", heads),
          .head_size = head_size,
          .norm_eps = settings.positive("attention.layer_norm_rms_epsilon", 1e-5),
          .activation = silu,
          .rope = rope_of(settings, head_size),
          .windows = Shape(checked_count("block_count", settings.size("block_count"))),
          .ties_embedding = true};
}

GenerationConfig generation_of(const Hyperparameters& settings) {
  GenerationConfig config{.context_length = settings.size("context_length")};
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto id = settings.file.integer(fmt::format("tokenizer.ggml.{}_token_id", role)))
      config.stop_tokens.push_back(*id);
  }
  // A file names one stop token where its source lists several, so these are known by their text.
  for (std::int64_t id = 0;
       const std::string_view token : settings.file.texts("tokenizer.ggml.tokens")) {
    if (is_among(token,
                 {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end_of_text|>", "<|endoftext|>"}) &&
        std::ranges::count(config.stop_tokens, id) == 0)
      config.stop_tokens.push_back(id);
    ++id;
  }
  return config;
}

}  // namespace

ModelDefinition import_model(Bytes bytes, const LoadOptions& options) {
  const File file(bytes);
  if (file.integer("split.count").value_or(1) > 1)
    fail("it is one of several parts; join them with llama-gguf-split --merge");
  const Hyperparameters settings{file, std::string(file.text("general.architecture").value_or(""))};
  if (!is_among(settings.architecture, {"llama", "qwen2", "qwen3"})) {
    fail(
        "the architecture \"{}\" is not supported. In Python, load the model with transformers, "
        "and pass it to plait.from_transformers()",
        settings.architecture);
  }
  const nn::DecoderConfig config = config_of(settings);
  nn::PretrainedWeights weights;
  for (const TensorInfo& info : file.tensors()) {
    if (info.name == rope_divisors) continue;
    const std::string name = usual_name(info.name);
    const bool rotates =
        name.find(".q_proj.") != std::string::npos || name.find(".k_proj.") != std::string::npos;
    const nn::Weight weight = read_weight(info);
    weights.add(name, rotates && settings.architecture == "llama"
                          ? with_pairs_apart(weight, config.head_size)
                          : weight);
  }
  return define_decoder(config, std::move(weights), generation_of(settings), options);
}

}  // namespace plait::gguf
