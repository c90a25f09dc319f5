// The public classes, over a Pipeline.
#include "plait/tokenizer.hpp"

#include <algorithm>

#include "formats/common/file.hpp"
#include "formats/gguf/file.hpp"
#include "plait/creation.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace plait {

using tokenizing::Encoding;
using tokenizing::Pipeline;

namespace {

template <class Options>
Encoding encode_unpadded(const Pipeline& pipeline, std::string_view text,
                         std::optional<std::string_view> pair, const Options& options) {
  if (options.max_length.value_or(0) < 0) {
    fail("max_length must not be negative, but is {}", *options.max_length);
  }
  tokenizing::Truncation truncation = pipeline.truncation;
  truncation.max_length = options.max_length.value_or(truncation.max_length);
  truncation.side = options.truncation_side.value_or(truncation.side);
  return post_process(pipeline.tokenize(text),
                      pair ? std::optional(pipeline.tokenize(*pair)) : std::nullopt,
                      pipeline.templates, options.add_special_tokens, truncation);
}

template <class Options>
tokenizing::Padding padding_for(const Pipeline& pipeline, const Options& options) {
  tokenizing::Padding padding = pipeline.padding;
  padding.side = options.padding_side.value_or(padding.side);
  if (options.pad_to) {
    if (*options.pad_to < 0 || *options.pad_to > tokenizing::most_padding) {
      fail("pad_to must be from 0 to {}, not {}", tokenizing::most_padding, *options.pad_to);
    }
    padding.least_length = *options.pad_to;
    padding.multiple = 1;
  }
  return padding;
}

Pipeline read_tokenizer_file(Bytes bytes) {
  return gguf::is_file(bytes) ? tokenizing::read_gguf_tokenizer(bytes)
                              : tokenizing::read_tokenizer_json(bytes);
}

}  // namespace

struct TextStream::State {
  State(std::shared_ptr<const Pipeline> source, const TextDecodeOptions& decode_options)
      : pipeline(std::move(source)), options(decode_options), decoder(pipeline->decoder) {}

  std::string decode(std::span<const std::int64_t> ids, bool is_last) {
    tokenizing::Tokens tokens;
    for (const std::int64_t id : ids) {
      if (id < 0) fail("cannot decode the negative id {}", id);
      const std::optional<std::string_view> token = pipeline->token_of(id);
      if (!token || (options.skip_special_tokens && pipeline->added_tokens.is_special(*token))) {
        continue;
      }
      // One more, since an empty token may still get a space.
      input_bytes += tokens.emplace_back(*token).size() + 1;
    }
    std::string text = tokenizing::run_decoder(decoder, std::move(tokens), input_bytes, is_last);
    if (!text.empty() && !held_prompt.empty()) {
      const std::size_t size = std::min(text.size(), held_prompt.size());
      const bool is_prompt = text.compare(0, size, held_prompt, 0, size) == 0;
      text.erase(0, is_prompt ? size : 0);
      held_prompt.erase(0, is_prompt ? size : std::string::npos);
    }
    return text;
  }

  std::shared_ptr<const Pipeline> pipeline;
  TextDecodeOptions options;
  tokenizing::Decoder decoder;
  std::size_t input_bytes = 0;
  /// The end of the prompt, which the decoder has yet to release and the caller must not get.
  std::string held_prompt;
};

TextStream::TextStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::put(std::int64_t id) {
  if (!state_) fail("cannot put an id into a TextStream that has finished");
  return state_->decode({&id, 1}, false);
}

std::string TextStream::finish() {
  const std::unique_ptr<State> state = std::move(state_);
  return state ? state->decode({}, true) : std::string();
}

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text,
                                            const EncodeOptions& options) const {
  const tokenizing::Padding padding = padding_for(*pipeline_, options);
  Encoding encoding = encode_unpadded(*pipeline_, text, options.pair, options);
  pad_encoding(encoding, padding.padded_length(encoding.ids.size()), padding);
  return std::move(encoding.ids);
}

TensorMap Tokenizer::encode_batch(std::span<const std::string> texts,
                                  const EncodeBatchOptions& options) const {
  if (options.pairs && options.pairs->size() != texts.size()) {
    fail("encode_batch: there are {} texts but {} pairs", texts.size(), options.pairs->size());
  }
  const tokenizing::Padding padding = padding_for(*pipeline_, options);
  std::vector<Encoding> rows;
  std::size_t length = padding.padded_length(0);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::optional<std::string_view> pair;
    if (options.pairs) pair = (*options.pairs)[i];
    rows.push_back(attempt("encode text", std::to_string(i),
                           [&] { return encode_unpadded(*pipeline_, texts[i], pair, options); }));
    length = std::max(length, padding.padded_length(rows.back().ids.size()));
  }
  for (Encoding& row : rows) pad_encoding(row, length, padding);

  const auto gather = [&](std::vector<std::int64_t> Encoding::* field) {
    std::vector<std::int64_t> values;
    values.reserve(rows.size() * length);
    for (const Encoding& row : rows) {
      values.insert(values.end(), (row.*field).begin(), (row.*field).end());
    }
    return tensor(values, Shape{std::ssize(rows), static_cast<std::int64_t>(length)},
                  {.device = options.device});
  };
  return {{"input_ids", gather(&Encoding::ids)},
          {"attention_mask", gather(&Encoding::attention_mask)},
          {"token_type_ids", gather(&Encoding::type_ids)}};
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids,
                              const TextDecodeOptions& options) const {
  return TextStream::State(pipeline_, options).decode(ids, true);
}

TextStream Tokenizer::stream(std::span<const std::int64_t> prompt_ids,
                             const TextDecodeOptions& options) const {
  auto state = std::make_unique<TextStream::State>(pipeline_, options);
  state->decode(prompt_ids, false);
  std::string held = TextStream::State(*state).decode({}, true);
  // A character that the prompt only begins belongs to the new text.
  while (held.ends_with(tokenizing::replacement_character)) {
    held.resize(held.size() - tokenizing::replacement_character.size());
  }
  state->held_prompt = std::move(held);
  return TextStream(std::move(state));
}

std::int64_t Tokenizer::vocab_size() const {
  return std::max(pipeline_->vocabulary->size(), pipeline_->added_tokens.size());
}

std::optional<std::int64_t> Tokenizer::token_to_id(std::string_view token) const {
  return pipeline_->id_of(token);
}

std::optional<std::string> Tokenizer::id_to_token(std::int64_t id) const {
  return std::optional<std::string>(pipeline_->token_of(id));
}

const std::map<std::string, std::string>& Tokenizer::special_tokens() const {
  return pipeline_->special_tokens;
}

std::optional<std::int64_t> Tokenizer::bos_token_id() const {
  return pipeline_->id_of_role("bos_token");
}

std::optional<std::int64_t> Tokenizer::eos_token_id() const {
  return pipeline_->id_of_role("eos_token");
}

std::optional<std::int64_t> Tokenizer::pad_token_id() const {
  return pipeline_->id_of_role("pad_token");
}

const std::optional<std::string>& Tokenizer::chat_template() const {
  return pipeline_->chat_template;
}

Tokenizer load_tokenizer(const std::filesystem::path& path) {
  std::error_code ignored;
  Pipeline pipeline = std::filesystem::is_directory(path, ignored)
                          ? tokenizing::read_tokenizer_folder(path)
                          : parse_file(path, read_tokenizer_file);
  if (!pipeline.padding.id) {
    const auto pad_id = pipeline.id_of_role("pad_token");
    pipeline.padding.id = pad_id ? pad_id : pipeline.id_of_role("eos_token");
  }
  return Tokenizer(std::make_shared<const Pipeline>(std::move(pipeline)));
}

}  // namespace plait
