// Text to token ids and back.
//
// All text is UTF-8. The default options give the same ids and text as Hugging Face's `tokenizers`
// package, including any truncation and padding that the tokenizer's file asks for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

namespace tokenizing {
struct Pipeline;
}

/// The end of a sequence at which tokens are dropped, or padding is added.
enum class TextSide { left, right };

struct EncodeOptions {
  /// Whether to add the tokens that the model expects around a text, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Truncates to this many ids, special tokens included. 0 means no limit. The default is the
  /// file's setting.
  std::optional<std::int64_t> max_length{};
  /// The default is the file's setting, else the right.
  std::optional<TextSide> truncation_side{};
  /// Pads to at least this many ids. 0 means no padding. The default is the file's setting.
  std::optional<std::int64_t> pad_to{};
  /// The default is the file's setting, else the right.
  std::optional<TextSide> padding_side{};
  /// A second text, for models that take two.
  std::optional<std::string_view> pair{};
};

/// As EncodeOptions, but every row is also padded to the length of the longest.
struct EncodeBatchOptions {
  bool add_special_tokens = true;
  std::optional<std::int64_t> max_length{};
  std::optional<TextSide> truncation_side{};
  std::optional<std::int64_t> pad_to{};
  std::optional<TextSide> padding_side{};
  /// A second text for each text.
  std::optional<std::span<const std::string>> pairs{};
  /// The default is get_device().
  std::optional<Device> device{};
};

struct TextDecodeOptions {
  bool skip_special_tokens = true;
};

/// Decodes ids as they arrive, in constant amortised time for each. The pieces that it returns are
/// whole characters, and together equal Tokenizer::decode() of all the ids. Not thread-safe.
class TextStream {
 public:
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  /// The text that `id` completes, which may be empty.
  std::string put(std::int64_t id);
  /// The text that is still held back. Ends the stream: put() throws afterwards.
  std::string finish();

 private:
  friend class Tokenizer;
  struct State;
  explicit TextStream(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// An immutable value that is cheap to copy. Any number of threads may use it at once.
class Tokenizer {
 public:
  /// The ids of `text`. Throws if it is not valid UTF-8.
  [[nodiscard]] std::vector<std::int64_t> encode(std::string_view text,
                                                 const EncodeOptions& options = {}) const;
  /// "input_ids", "attention_mask" and "token_type_ids", each int64 with a row for each text. The
  /// padding is pad_token_id(), else eos_token_id(), else 0.
  [[nodiscard]] TensorMap encode_batch(std::span<const std::string> texts,
                                       const EncodeBatchOptions& options = {}) const;
  /// The text of `ids`. Bytes that form no character become U+FFFD. An id past the vocabulary gives
  /// no text, since many models have spare outputs. A negative id is an error.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids,
                                   const TextDecodeOptions& options = {}) const;
  /// Decodes the ids that follow `prompt_ids`. The prompt's own text is not returned, but it
  /// decides whether the first new word starts with a space.
  [[nodiscard]] TextStream stream(std::span<const std::int64_t> prompt_ids = {},
                                  const TextDecodeOptions& options = {}) const;

  /// One more than the highest id, added tokens included.
  [[nodiscard]] std::int64_t vocab_size() const;
  /// Tokens are spelled as in the vocabulary, such as "Ġthe" or "##ing".
  [[nodiscard]] std::optional<std::int64_t> token_to_id(std::string_view token) const;
  [[nodiscard]] std::optional<std::string> id_to_token(std::int64_t id) const;

  /// The tokens that have a role, under names such as "bos_token" and "unk_token".
  [[nodiscard]] const std::map<std::string, std::string>& special_tokens() const;
  [[nodiscard]] std::optional<std::int64_t> bos_token_id() const;
  [[nodiscard]] std::optional<std::int64_t> eos_token_id() const;
  [[nodiscard]] std::optional<std::int64_t> pad_token_id() const;
  /// The Jinja source that turns a conversation into a prompt. Only Python can render it.
  [[nodiscard]] const std::optional<std::string>& chat_template() const;

 private:
  friend Tokenizer load_tokenizer(const std::filesystem::path& path);
  explicit Tokenizer(std::shared_ptr<const tokenizing::Pipeline> pipeline);

  std::shared_ptr<const tokenizing::Pipeline> pipeline_;
};

/// Reads a Hugging Face folder that has a tokenizer.json, such a file alone under any name, or the
/// vocabulary of a GGUF file. A lone tokenizer.json has no chat template and no bos or eos token.
Tokenizer load_tokenizer(const std::filesystem::path& path);

}  // namespace plait
