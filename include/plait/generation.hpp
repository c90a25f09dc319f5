// Generating tokens with a language model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "plait/model.hpp"

namespace plait {

using TokenIds = std::vector<std::int64_t>;

/// What generate() must know about a model, apart from its graph.
struct GenerationConfig {
  /// The tokens that end a text.
  TokenIds stop_tokens{};
  /// The most tokens that the model can read. In an encoder-decoder model, this is the decoder's.
  std::optional<std::int64_t> context_length{};
  /// The first tokens of an encoder-decoder model's output. A negative one stands for the likeliest
  /// of `language_tokens`.
  TokenIds decoder_prompt{};
  TokenIds language_tokens{};
  /// Tokens that are never generated, and tokens that are never generated first.
  TokenIds suppress_tokens{};
  TokenIds begin_suppress_tokens{};
  /// It fills the shorter prompts of a batch, and is masked.
  std::int64_t pad_token = 0;
};

struct LanguageModelOptions {
  /// It runs once for each prompt. Each of its outputs goes to the decoder's input of that name.
  std::optional<Model> encoder{};
  GenerationConfig config{};
};

/// A Model from token ids to logits, which shares the weights of `decoder`, and generates with it.
/// With an encoder, it takes the encoder's inputs and then "decoder_input_ids".
///
/// A decoder takes "input_ids", and perhaps "attention_mask" and "position_ids", and gives
/// "logits". Each input "past_key_values.X" gets the output "present.X" of the call before.
Model language_model(const Model& decoder, const LanguageModelOptions& options = {});

/// The settings of a model from language_model(), a Hugging Face folder or a GGUF file. Any other
/// model has the defaults.
GenerationConfig generation_config(const Model& model);

/// What a model has computed for the tokens of a conversation. A call of generate() that is given
/// the cache reads only the part of its prompt that differs from them. Copies share their contents,
/// and serve one call at a time.
class KeyValueCache {
 public:
  KeyValueCache();
  /// The number of tokens in it.
  [[nodiscard]] std::int64_t size() const;

 private:
  friend class TokenStream;
  struct Contents;
  std::shared_ptr<Contents> contents_;
};

struct GenerateOptions {
  /// Generation also ends when the model's context is full.
  std::int64_t max_new_tokens = 128;
  /// 0 takes the likeliest token. The default is 1 if `top_k` or `top_p` is set, and otherwise 0.
  std::optional<double> temperature{};
  /// Samples among this many of the likeliest tokens. 0 means all.
  std::int64_t top_k = 0;
  /// Samples among the likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  /// Divides the positive logits of the tokens so far, and multiplies the negative ones.
  double repetition_penalty = 1;
  /// The default is a draw from the global RNG, which seed() sets.
  std::optional<std::uint64_t> seed{};
  /// These two replace those of the model's GenerationConfig.
  std::optional<TokenIds> stop_tokens{};
  std::optional<TokenIds> decoder_prompt{};
  /// Guesses this many tokens at a time from where the last ones occurred before, and checks them
  /// in one call of the model. It changes only the speed, and takes a single prompt.
  std::int64_t prompt_lookup = 0;
  /// It takes a single prompt, and a model without an encoder.
  std::optional<KeyValueCache> cache{};
};

/// A prompt, a batch of prompts of any lengths, or the float input of an encoder, such as audio.
class Prompts {
 public:
  Prompts(TokenIds prompt) : ids_{std::move(prompt)} {}
  Prompts(std::vector<TokenIds> prompts) : ids_(std::move(prompts)) {}
  /// Integers are one prompt or a matrix of them. Floats have a batch axis.
  Prompts(const Tensor& batch);

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] const std::vector<TokenIds>& ids() const { return ids_; }
  [[nodiscard]] const Tensor& features() const { return features_; }

 private:
  std::vector<TokenIds> ids_;
  Tensor features_;
};

/// Generates tokens as they are asked for.
class TokenStream {
 public:
  struct Token {
    std::int64_t id;
    /// The index of the prompt that it continues.
    std::int64_t prompt;
  };

  /// Throws for a model that cannot generate, and for a prompt that is longer than its context.
  TokenStream(const Model& model, const Prompts& prompts, const GenerateOptions& options = {});

  /// Empty once all prompts have ended. A stop token is the last of its prompt.
  std::optional<Token> next();

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// The new tokens, up to and including a stop token. The model is a language model, a decoder as
/// language_model() describes it, or any Model from token ids to logits.
TokenIds generate(const Model& model, const TokenIds& prompt, const GenerateOptions& options = {});
/// The same for each prompt of a batch.
std::vector<TokenIds> generate_batch(const Model& model, const Prompts& prompts,
                                     const GenerateOptions& options = {});

}  // namespace plait
