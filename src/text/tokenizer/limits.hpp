// Bounds on the memory and work that a tokenizer's file can ask for. docs/limits.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/support/fail.hpp"

namespace plait::tokenizing {

/// The largest vocabularies have half a million tokens.
inline constexpr std::size_t most_tokens = std::size_t{1} << 22;
/// Matching takes time in proportion to the longest token. Real ones reach 1,024 bytes.
inline constexpr std::size_t most_token_bytes = 4096;
/// A Trie takes up to 64 bytes for each byte of its tokens. Real vocabularies have a few MiB.
inline constexpr std::size_t most_vocabulary_bytes = std::size_t{32} << 20;
/// For the steps of a normalizer, pre-tokenizer or decoder, and the parts of a template.
inline constexpr std::size_t most_steps = 256;
/// For a string that a step inserts, such as a prefix or a replacement.
inline constexpr std::size_t most_inserted_bytes = 256;
/// For the length to which a text is padded, which a few bytes of a file can set.
inline constexpr std::size_t most_padding = std::size_t{1} << 24;

/// `total_bytes` counts this token and those before it.
inline void check_token(std::string_view token, std::uint64_t id, std::size_t total_bytes) {
  if (id >= most_tokens) fail("a token has the id {}, but ids must be below {}", id, most_tokens);
  if (token.size() > most_token_bytes) {
    fail("token {} has {} bytes, and the limit is {}", id, token.size(), most_token_bytes);
  }
  if (total_bytes > most_vocabulary_bytes) {
    fail("its tokens take more than {} MiB", most_vocabulary_bytes >> 20);
  }
}

/// Each step may lengthen a text, so a chain of them could do so exponentially.
inline void check_growth(std::size_t original_bytes, std::size_t bytes) {
  // Unicode's longest decomposition grows elevenfold, and byte-level spelling doubles that.
  constexpr std::size_t most_growth = 64;
  if (bytes > most_growth * (original_bytes + most_token_bytes)) {
    fail("the tokenizer makes a text of {} bytes more than {} times as long", original_bytes,
         most_growth);
  }
}

}  // namespace plait::tokenizing
