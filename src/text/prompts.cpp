#include "text/prompts.hpp"

#include <algorithm>

#include "model/specs.hpp"
#include "ops/support.hpp"
#include "text/decoding.hpp"

namespace plait {
namespace {

std::int64_t longest_of(const std::vector<TokenIds>& rows) {
  return std::ssize(*std::ranges::max_element(rows, {}, &TokenIds::size));
}

/// An embedding would read a negative token from its end. `vocabulary` may be unknown_dim.
void check_tokens(const std::vector<TokenIds>& rows, std::int64_t vocabulary) {
  for (const TokenIds& row : rows) {
    if (row.empty()) fail("a prompt must have at least one token");
    for (const std::int64_t token : row) {
      if (token < 0 || (vocabulary != unknown_dim && token >= vocabulary))
        fail("the prompt has the token {}, which is not in the model's vocabulary", token);
    }
  }
}

TensorMap encode(const Model& encoder, const Prompts& prompts, std::int64_t pad_token) {
  const TensorSpec& first = encoder.inputs().front();
  if (prompts.features().defined() != is_floating(first.dtype))
    fail("the prompt must be {}, for the input \"{}\"",
         is_floating(first.dtype) ? "floats" : "token ids", first.name);
  TensorMap named{{first.name, prompts.features().defined()
                                   ? prompts.features()
                                   : padded_rows(prompts.ids(), pad_token, Side::right)}};
  if (!prompts.features().defined()) {
    std::vector<TokenIds> ones;
    for (const TokenIds& row : prompts.ids()) ones.emplace_back(row.size(), 1);
    named[mask_name] = padded_rows(ones, 0, Side::right);
  }
  Tensors inputs;
  for (const TensorSpec& spec : encoder.inputs()) {
    if (!named.contains(spec.name)) fail("nothing feeds the encoder's input \"{}\"", spec.name);
    inputs.push_back(astype(named.at(spec.name), spec.dtype).to(encoder.device()));
  }
  return encoded_by(encoder, inputs, encoder.call(inputs));
}

/// Replaces the negative tokens of a decoder's prompt, which is the same in each row.
void detect_languages(const LanguageModel& language, DecoderStart& start) {
  const TokenIds& candidates = language.config.language_tokens;
  for (std::int64_t i = 1; i < std::ssize(start.rows.front()) && !candidates.empty(); ++i) {
    if (start.rows.front()[i] >= 0) continue;
    const Tensor before = slice(padded_rows(start.rows, 0, Side::left), 0, i, {.axes = 1});
    const Tensor logits = Decoding(language, start.padding(), start.encoded).feed(before, 1);
    const auto best = argmax(take(logits.to(Device()), tensor(candidates).to(Device()), -1), -1)
                          .to_vector<std::int64_t>();
    for (std::size_t row = 0; row < best.size(); ++row) start.rows[row][i] = candidates[best[row]];
  }
}

}  // namespace

Prompts::Prompts(const Tensor& batch) {
  if (is_floating(batch.dtype()) && batch.ndim() > 1) {
    features_ = batch;
    return;
  }
  if (!is_integer(batch.dtype()) || batch.ndim() < 1 || batch.ndim() > 2)
    fail("generate: a prompt cannot be {} {}", to_string(batch.dtype()), to_string(batch.shape()));
  const Tensor rows = batch.ndim() == 1 ? expand_dims(batch) : batch;
  for (std::int64_t row = 0; row < rows.shape(0); ++row)
    ids_.push_back(slice(rows, row, row + 1).to_vector<std::int64_t>());
}

std::int64_t Prompts::size() const {
  return features_.defined() ? features_.shape(0) : std::ssize(ids_);
}

std::vector<std::int64_t> DecoderStart::padding() const {
  std::vector<std::int64_t> amounts(rows.size(), longest_of(rows));
  for (std::size_t i = 0; i < rows.size(); ++i) amounts[i] -= std::ssize(rows[i]);
  return amounts;
}

bool hides_padding(const LanguageModel& language) {
  const auto has_input = [](const Model& model, std::string_view name) {
    return std::ranges::count(model.inputs(), name, &TensorSpec::name) > 0;
  };
  if (language.encoder) {
    return has_input(*language.encoder, mask_name) &&
           has_input(language.decoder, "encoder_attention_mask");
  }
  // Only plait's own decoders have one, and they count their positions in the mask.
  if (language.unmasked_decoder) return true;
  const DecoderPorts ports(language.decoder, std::nullopt);
  return ports.takes(DecoderPorts::Role::mask) && ports.takes(DecoderPorts::Role::positions);
}

DecoderStart start_of(const LanguageModel& language, const Prompts& prompts) {
  const GenerationConfig& config = language.config;
  const DecoderPorts ports(language.decoder, language.encoder);
  DecoderStart start{prompts.ids()};
  if (language.encoder) {
    // Its vocabulary need not be the decoder's.
    check_tokens(prompts.ids(), unknown_dim);
    if (config.decoder_prompt.empty()) fail("a model with an encoder needs a decoder_prompt");
    start = {std::vector(prompts.size(), config.decoder_prompt),
             encode(*language.encoder, prompts, config.pad_token)};
    if (!prompts.ids().empty()) start.source = prompts.ids().front();
    detect_languages(language, start);
  } else if (prompts.features().defined()) {
    fail("the prompt must be token ids, not {}", to_string(prompts.features().dtype()));
  } else if (!config.decoder_prompt.empty()) {
    fail("only a model with an encoder takes a decoder_prompt");
  }
  const Shape logits = language.decoder.outputs()[ports.logits()].shape.value_or(Shape());
  check_tokens(start.rows, logits.empty() ? unknown_dim : logits.back());
  if (const std::int64_t length = longest_of(start.rows);
      length > config.context_length.value_or(length)) {
    fail("the prompt has {} tokens, but the model's context holds {}", length,
         config.context_length.value_or(0));
  }
  return start;
}

Tensor padded_rows(const std::vector<TokenIds>& rows, std::int64_t pad_token, Side side) {
  const std::int64_t length = longest_of(rows);
  TokenIds all(rows.size() * length, pad_token);
  for (auto place = all.begin(); const TokenIds& row : rows) {
    std::ranges::copy(row, place + (side == Side::left ? length - std::ssize(row) : 0));
    place += length;
  }
  return tensor(all, {std::ssize(rows), length}, {.device = Device()});
}

}  // namespace plait
