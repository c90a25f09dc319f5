// BERT's family, with the head that its architecture names.
#include "nn/models/encoder.hpp"

#include <fmt/format.h>

#include <cstring>
#include <ranges>

#include "core/support/names.hpp"
#include "formats/common/file.hpp"
#include "formats/common/limits.hpp"
#include "formats/common/metadata.hpp"
#include "formats/common/native_decoder.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/huggingface/architectures.hpp"
#include "model/decoder_ports.hpp"
#include "plait/activations.hpp"

namespace plait::huggingface {
namespace {

struct Family {
  const char* prefix;
  nn::EncoderNames names;
  /// The settings for the width, the feed-forward width, the heads, the layers and the activation.
  std::array<const char*, 5> keys;
  /// A sequence classifier's hidden layer, which is the pooler if it is null, and its last layer.
  const char* summary;
  const char* classifier;
  /// A masked language model's hidden layer, its norm, its last layer and that one's bias.
  std::array<const char*, 4> predictions;
};

constexpr nn::EncoderNames bert_names{
    "encoder.layer",        "attention.self.query",   "attention.self.key",
    "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense",   "output.dense",           "output.LayerNorm"};
constexpr std::array bert_keys{"hidden_size", "intermediate_size", "num_attention_heads",
                               "num_hidden_layers", "hidden_act"};

constexpr Family bert{"bert.",
                      bert_names,
                      bert_keys,
                      nullptr,
                      "classifier",
                      {"cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm",
                       "cls.predictions.decoder", "cls.predictions.bias"}};
constexpr Family roberta{
    "roberta.",
    bert_names,
    bert_keys,
    "classifier.dense",
    "classifier.out_proj",
    {"lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"}};
constexpr Family distilbert{
    "distilbert.",
    {"transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin",
     "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"},
    {"dim", "hidden_dim", "n_heads", "n_layers", "activation"},
    "pre_classifier",
    "classifier",
    {"vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias"}};

nn::EncoderConfig encoder_config(const Settings& config, const Family& family) {
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.refuse("position_embedding_type");
  if (config.flag("is_decoder", false)) config.refuse("is_decoder");
  return {.names = family.names,
          .vocabulary = config.size("vocab_size"),
          .positions = config.size("max_position_embeddings"),
          .token_types = &family == &distilbert ? 0 : config.size("type_vocab_size", 2),
          .width = config.size(family.keys[0]),
          .feed_forward_width = config.size(family.keys[1]),
          .heads = config.size(family.keys[2]),
          .layers = checked_count(family.keys[3], config.size(family.keys[3])),
          .norm_eps = config.positive("layer_norm_eps", 1e-12),
          .activation = config.activation(family.keys[4], "gelu"),
          .pad_token =
              &family == &roberta ? std::optional(config.index("pad_token_id", 1)) : std::nullopt};
}

/// What the architecture's name has after "For". Empty for a model without a head.
std::string task_of(const Folder& folder) {
  const std::string name = folder.architecture();
  if (name.empty() || (name.ends_with("Model") && !name.ends_with("LMHeadModel"))) return {};
  for (const char* task :
       {"SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"}) {
    if (name.ends_with(std::string("For") + task)) return task;
  }
  throw Unsupported(fmt::format("the architecture \"{}\"", name));
}

std::vector<std::string> labels_in(const Settings& config) {
  const Settings names = config.child("id2label");
  std::vector<std::string> labels;
  while (labels.size() < names.json().size())
    labels.push_back(names.text(std::to_string(labels.size())));
  return labels;
}

Tensor first_token(const Tensor& hidden) { return squeeze(slice(hidden, 0, 1, {.axes = 1}), 1); }

/// The modules that sentence-transformers puts after the encoder.
Tensor sentence_embedding(const Folder& folder, const Json& modules, Tensor x, const Tensor& mask) {
  for (const Json& each : modules) {
    const Settings module(each, "an entry of its modules.json");
    const std::string type = module.text("type");
    if (type.ends_with(".Normalize") && x.ndim() == 2) {
      x = x / maximum(sqrt(sum(square(x), -1, keepdims)), 1e-12);
    } else if (type.ends_with(".Pooling") && x.ndim() == 3) {
      const Settings pooling = Settings::read(folder.file(module.text("path")) / "config.json");
      std::vector<std::string> modes = pooling.texts("pooling_mode");
      for (const auto& entry : pooling.json().items()) {
        if (entry.key().starts_with("pooling_mode_") && pooling.flag(entry.key(), false))
          modes.push_back(entry.key().substr(std::strlen("pooling_mode_")));
      }
      const std::string mode = fmt::format("{}", fmt::join(modes, " and "));
      if (!is_among(mode, {"cls", "cls_token", "mean", "mean_tokens"}))
        throw Unsupported(fmt::format("the pooling mode \"{}\"", mode));
      const Tensor weights = expand_dims(astype(mask, x.dtype()), -1);
      x = mode.starts_with("cls") ? first_token(x)
                                  : sum(x * weights, 1) / maximum(sum(weights, 1), 1e-9);
    } else if (!type.ends_with(".Transformer")) {
      module.refuse("type");
    }
  }
  return x;
}

class EncoderImporter {
 public:
  EncoderImporter(const Folder& folder, const Family& family)
      : folder_(folder),
        family_(family),
        task_(task_of(folder)),
        config_(encoder_config(folder.config, family)),
        labels_(labels_in(folder.config)),
        weights_(folder.weights()) {
    if (!weights_.has("embeddings.word_embeddings.weight")) config_.prefix = family.prefix;
  }

  ModelDefinition run(std::vector<std::string> wanted) && {
    ModelDefinition model;
    for (const char* name : {ids_name, mask_name, "token_type_ids"})
      model.inputs.push_back({name, Shape{unknown_dim, unknown_dim}, DType::int64});
    model.default_inputs = {{mask_name, 1}, {"token_type_ids", 0}};
    const nn::Encoder encoder(config_, weights_);
    Trace trace(Trace::Mode::deferred);
    Tensors inputs;
    std::ranges::transform(model.inputs, std::back_inserter(inputs), placeholder_for);
    const std::int64_t longest = config_.positions - (config_.pad_token.value_or(-1) + 1);
    const Tensor ids = provided_that(inputs[0], extent(inputs[0], 1), 0, longest,
                                     fmt::format("the model takes at most {} tokens", longest));
    const Tensor hidden = encoder(ids, inputs[1], inputs[2]);

    nn::NamedTensors results =
        task_.empty() ? embeddings(hidden, inputs[1], wanted) : head(encoder, hidden);
    if (wanted.empty()) std::ranges::copy(std::views::keys(results), std::back_inserter(wanted));
    if (!task_.empty()) results.emplace_back("last_hidden_state", hidden);
    Tensors outputs;
    for (const std::string& name : wanted) {
      const auto found = std::ranges::find(results, name, &nn::NamedTensors::value_type::first);
      if (found == results.end())
        fail("it has no output \"{}\", but only {}", name,
             fmt::join(std::views::keys(results), ", "));
      outputs.push_back(found->second);
      model.outputs.push_back({name, found->second.shape(), DType::float32});
    }
    model.graph = trace.finish(inputs, outputs);
    // Many files keep the layers that served pretraining.
    for (const char* unused : {"pooler.", "cls.", "lm_head.", "vocab_", "embeddings.position_ids"})
      weights_.ignore(unused);
    model.parameters = weights_.finish();
    if (task_.ends_with("Classification") && wanted.front() == "logits" && !labels_.empty())
      model.metadata[labels_key] = Json(labels_).dump();
    return model;
  }

 private:
  Tensor dense(const std::string& name, std::int64_t outputs, const Tensor& x) {
    return weights_.projections({{name, outputs}}, config_.width)(x);
  }

  Tensor pooled(const Tensor& hidden) {
    return tanh(dense(config_.prefix + "pooler.dense", config_.width, first_token(hidden)));
  }

  nn::NamedTensors embeddings(const Tensor& hidden, const Tensor& mask,
                              const std::vector<std::string>& wanted) {
    nn::NamedTensors results{{"last_hidden_state", hidden}};
    if (weights_.has(config_.prefix + "pooler.dense.weight"))
      results.emplace_back("pooler_output", pooled(hidden));
    if (folder_.has("modules.json") &&
        (wanted.empty() || std::ranges::count(wanted, "sentence_embedding") > 0)) {
      const Json modules = parse_file(folder_.file("modules.json"),
                                      [](Bytes bytes) { return read_json(as_text(bytes), "it"); });
      results.emplace_back("sentence_embedding",
                           sentence_embedding(folder_, modules, hidden, mask));
    }
    return results;
  }

  nn::NamedTensors head(const nn::Encoder& encoder, const Tensor& hidden) {
    const std::int64_t classes =
        labels_.empty() ? folder_.config.size("num_labels", 2) : std::ssize(labels_);
    if (task_ == "TokenClassification") return {{"logits", dense("classifier", classes, hidden)}};
    if (task_ == "QuestionAnswering") {
      const Tensors both = split(dense("qa_outputs", 2, hidden), {1, 1}, -1);
      return {{"start_logits", squeeze(both[0], -1)}, {"end_logits", squeeze(both[1], -1)}};
    }
    if (task_ == "SequenceClassification") {
      if (family_.summary == nullptr)
        return {{"logits", dense(family_.classifier, classes, pooled(hidden))}};
      const Tensor x = dense(family_.summary, config_.width, first_token(hidden));
      return {{"logits",
               dense(family_.classifier, classes, &family_ == &distilbert ? relu(x) : tanh(x))}};
    }
    const auto& [transform, norm, output, bias] = family_.predictions;
    Tensor x = dense(transform, config_.width, hidden);
    x = nn::PretrainedNorm(weights_, norm,
                           config_)(&family_ == &roberta ? gelu(x) : config_.activation(x));
    const bool is_tied = !weights_.has(std::string(output) + ".weight");
    const bool has_own_bias = !is_tied && weights_.has(std::string(output) + ".bias");
    x = is_tied ? encoder.embedding()(x) : dense(output, config_.vocabulary, x);
    return {
        {"logits",
         has_own_bias ? x : x + astype(weights_.parameter(bias, {config_.vocabulary}), x.dtype())}};
  }

  const Folder& folder_;
  const Family& family_;
  std::string task_;
  nn::EncoderConfig config_;
  std::vector<std::string> labels_;
  nn::PretrainedWeights weights_;
};

}  // namespace

ModelDefinition import_encoder(const Folder& folder, const LoadOptions& options) {
  require_whole_model(
      {.inputs = options.inputs, .shapes = options.shapes, .signature = options.signature});
  const std::string type = folder.config.text("model_type");
  return EncoderImporter(folder, type == "bert"         ? bert
                                 : type == "distilbert" ? distilbert
                                                        : roberta)
      .run(options.outputs);
}

}  // namespace plait::huggingface
