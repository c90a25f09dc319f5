#include "text/tokenizer/decoders.hpp"

#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "text/tokenizer/limits.hpp"

namespace plait::tokenizing {
namespace {

/// A step that calls edit(token, is_first) for each token.
template <class Edit>
DecoderStep for_each_token(Edit edit) {
  return [edit = std::move(edit), is_first = true](Tokens& tokens, bool /*is_last*/) mutable {
    for (std::string& token : tokens) edit(token, std::exchange(is_first, false));
  };
}

void replace_in(std::string& token, std::string_view from, std::string_view to) {
  if (token.find(from) == std::string::npos) return;
  token = replace_all(token, literal_pattern(std::string(from)), to);
}

void clean_up_spaces(std::string& token) {
  constexpr auto replacements =
      std::to_array<std::pair<std::string_view, std::string_view>>({{" .", "."},
                                                                    {" ?", "?"},
                                                                    {" !", "!"},
                                                                    {" ,", ","},
                                                                    {" ' ", "'"},
                                                                    {" n't", "n't"},
                                                                    {" 'm", "'m"},
                                                                    {" do not", " don't"},
                                                                    {" 's", "'s"},
                                                                    {" 've", "'ve"},
                                                                    {" 're", "'re"}});
  for (const auto& [from, to] : replacements) replace_in(token, from, to);
}

/// The byte that a token such as "<0xE2>" stands for.
std::optional<char> byte_of(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// Returns how many of the `most` copies were not there to remove.
std::size_t strip_leading(std::string& token, std::string_view content, std::size_t most) {
  std::string_view rest = token;
  for (; most > 0 && rest.starts_with(content); --most) rest.remove_prefix(content.size());
  token.erase(0, token.size() - rest.size());
  return most;
}

std::size_t total_bytes(const Tokens& tokens) {
  std::size_t bytes = 0;
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

}  // namespace

std::string run_decoder(Decoder& decoder, Tokens tokens, std::size_t input_bytes, bool is_last) {
  for (DecoderStep& step : decoder) {
    step(tokens, is_last);
    check_growth(input_bytes, total_bytes(tokens));
  }
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

DecoderStep spacing_decoder() {
  return for_each_token([](std::string& token, bool is_first) {
    if (!is_first) token.insert(0, " ");
  });
}

DecoderStep byte_level_decoder() {
  return [bytes = std::string()](Tokens& tokens, bool is_last) mutable {
    for (const std::string& token : tokens) append_from_byte_level(bytes, token);
    tokens.assign(1, take_text(bytes, is_last));
  };
}

DecoderStep byte_fallback_decoder() {
  return [run = std::string()](Tokens& tokens, bool is_last) mutable {
    Tokens result;
    const auto end_run = [&] {
      if (valid_prefix(run) < run.size()) {
        result.insert(result.end(), run.size(), std::string(replacement_character));
      } else if (!run.empty()) {
        result.push_back(run);
      }
      run.clear();
    };
    for (std::string& token : tokens) {
      if (const std::optional<char> byte = byte_of(token)) {
        run += *byte;
      } else {
        end_run();
        result.push_back(std::move(token));
      }
    }
    if (is_last) end_run();
    tokens = std::move(result);
  };
}

DecoderStep fuse_decoder() {
  return [text = std::string()](Tokens& tokens, bool is_last) mutable {
    for (const std::string& token : tokens) text += token;
    tokens.clear();
    if (is_last) tokens.push_back(text);
  };
}

DecoderStep replace_decoder(Pattern pattern, std::string content) {
  return for_each_token(
      [pattern = std::move(pattern), content = std::move(content)](
          std::string& token, bool /*is_first*/) { token = replace_all(token, pattern, content); });
}

DecoderStep strip_decoder(std::string content, std::size_t start, std::size_t stop) {
  return for_each_token(
      [content = std::move(content), start, stop](std::string& token, bool /*is_first*/) {
        strip_leading(token, content, start);
        for (std::size_t i = 0; i < stop && token.ends_with(content); ++i) {
          token.resize(token.size() - content.size());
        }
      });
}

DecoderStep strip_start_decoder(std::string content, std::size_t count) {
  return for_each_token(
      [content = std::move(content), count](std::string& token, bool /*is_first*/) mutable {
        count = strip_leading(token, content, count);
        if (!token.empty()) count = 0;
      });
}

DecoderStep metaspace_decoder(std::string replacement, bool strips_first) {
  return for_each_token(
      [replacement = std::move(replacement), strips_first](std::string& token, bool is_first) {
        replace_in(token, replacement, is_first && strips_first ? "" : " ");
      });
}

DecoderStep wordpiece_decoder(std::string prefix, bool cleanup) {
  return for_each_token([prefix = std::move(prefix), cleanup](std::string& token, bool is_first) {
    if (!is_first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    if (cleanup) clean_up_spaces(token);
  });
}

DecoderStep suffix_decoder(std::string suffix) {
  return [suffix = std::move(suffix), held = Tokens()](Tokens& tokens, bool is_last) mutable {
    tokens.insert(tokens.begin(), held.begin(), held.end());
    held.clear();
    if (!is_last && !tokens.empty()) {
      held.push_back(std::move(tokens.back()));
      tokens.pop_back();
    }
    for (std::string& token : tokens) {
      replace_in(token, suffix, is_last && &token == &tokens.back() ? "" : " ");
    }
  };
}

DecoderStep ctc_decoder(std::string pad_token, std::string word_delimiter, bool cleanup) {
  return [pad_token = std::move(pad_token), word_delimiter = std::move(word_delimiter), cleanup,
          previous = std::optional<std::string>()](Tokens& tokens, bool /*is_last*/) mutable {
    for (std::string& token : tokens) {
      if (std::exchange(previous, token) == token) token.clear();
      replace_in(token, pad_token, "");
      if (!cleanup) continue;
      clean_up_spaces(token);
      replace_in(token, word_delimiter, " ");
    }
    std::erase(tokens, "");
  };
}

}  // namespace plait::tokenizing
