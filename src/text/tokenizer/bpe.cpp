// Byte-pair encoding: a word starts as characters, and the best pair of neighbours is merged until
// none can be. With a heap of pairs over a linked list of symbols, a word of n takes n log n.
#include <algorithm>
#include <array>
#include <limits>
#include <queue>
#include <span>

#include "core/support/fail.hpp"
#include "text/tokenizer/models.hpp"
#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {
namespace {

/// Up to this many symbols, scanning all pairs for each merge is faster than a heap.
constexpr std::size_t most_scanned_symbols = 32;
/// Characters below this have their ids in an array. It covers the byte-level alphabet.
constexpr char32_t common_chars = 0x180;
constexpr BpeMerge no_merge{.rank = std::numeric_limits<std::uint32_t>::max()};

class Bpe {
 public:
  Bpe(SharedVocabulary vocabulary, BpeMerges merges, BpeOptions options)
      : vocabulary_(std::move(vocabulary)),
        merges_(std::move(merges)),
        options_(std::move(options)) {
    if (options_.unk_token) unk_id_ = vocabulary_->id_of(*options_.unk_token);
    for (char32_t code = 0; code < common_chars; ++code) {
      std::string token;
      append_char(token, code);
      common_ids_[code] = vocabulary_->id_of(token);
    }
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    if (options_.ignore_merges) {
      if (const TokenId id = vocabulary_->id_of(word); id != no_token) return ids.push_back(id);
    }
    const std::size_t start = ids.size();
    append_chars(word, ids);
    const std::span symbols = std::span(ids).subspan(start);
    ids.resize(start + (symbols.size() <= most_scanned_symbols ? merge_by_scanning(symbols)
                                                               : merge_by_heap(symbols)));
  }

 private:
  void append_chars(std::string_view word, TokenIds& ids) const {
    // As in `tokenizers`, a pending unknown token goes after any byte tokens that follow it.
    TokenId pending = no_token;
    const auto flush = [&] {
      if (pending != no_token) ids.push_back(std::exchange(pending, no_token));
    };
    std::string affixed;
    for (std::size_t end = 0; end < word.size();) {
      const std::size_t begin = end;
      const char32_t code = next_char(word, end);
      std::string_view token = word.substr(begin, end - begin);
      const bool has_prefix = begin > 0 && !options_.prefix.empty();
      const bool has_suffix = end == word.size() && !options_.suffix.empty();
      if (has_prefix || has_suffix) {
        affixed.assign(has_prefix ? options_.prefix : "").append(token);
        token = affixed.append(has_suffix ? options_.suffix : "");
      }
      const bool is_common = code < common_chars && !has_prefix && !has_suffix;
      const TokenId id = is_common ? common_ids_[code] : vocabulary_->id_of(token);
      if (id != no_token) {
        flush();
        ids.push_back(id);
      } else if (!(options_.byte_fallback && vocabulary_->spell_in_bytes(token, ids)) &&
                 options_.unk_token) {
        if (!options_.fuse_unk) flush();
        pending = unknown_id(unk_id_, token);
      }
    }
    flush();
  }

  [[nodiscard]] BpeMerge merge_of(TokenId left, TokenId right) const {
    const BpeMerge* merge = merges_.find(pair_key(left, right));
    return merge == nullptr ? no_merge : *merge;
  }

  /// Both ways leave the result at the start of `symbols`, and return its length.
  [[nodiscard]] std::size_t merge_by_scanning(std::span<TokenId> symbols) const {
    std::size_t count = symbols.size();
    std::array<BpeMerge, most_scanned_symbols> pairs;
    for (std::size_t i = 0; i + 1 < count; ++i) pairs[i] = merge_of(symbols[i], symbols[i + 1]);
    for (; count > 1; --count) {
      const std::size_t i =
          std::ranges::min_element(pairs.begin(), &pairs[count - 1], {}, &BpeMerge::rank) -
          pairs.begin();
      if (pairs[i].result == no_token) break;
      symbols[i] = pairs[i].result;
      for (std::size_t j = i + 1; j + 1 < count; ++j) {
        symbols[j] = symbols[j + 1];
        pairs[j] = pairs[j + 1];
      }
      if (i > 0) pairs[i - 1] = merge_of(symbols[i - 1], symbols[i]);
      if (i + 2 < count) pairs[i] = merge_of(symbols[i], symbols[i + 1]);
    }
    return count;
  }

  [[nodiscard]] std::size_t merge_by_heap(std::span<TokenId> symbols) const {
    if (symbols.size() > std::numeric_limits<std::int32_t>::max()) {
      fail("a word of {} characters is too long to tokenize", symbols.size());
    }
    struct Link {
      std::int32_t previous = 0;
      std::int32_t next = 0;
      /// With the next symbol.
      BpeMerge merge = no_merge;
    };
    const auto count = static_cast<std::int32_t>(symbols.size());
    std::vector<Link> links(count);
    // Ranks and positions. An entry is stale once the rank at its position has changed.
    std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> heap;
    const auto update = [&](std::int32_t i) {
      Link& link = links[i];
      link.merge = link.next < count ? merge_of(symbols[i], symbols[link.next]) : no_merge;
      if (link.merge.result != no_token) heap.push(pair_key(link.merge.rank, i));
    };
    for (std::int32_t i = 0; i < count; ++i) {
      links[i] = {.previous = i - 1, .next = i + 1};
      update(i);
    }
    while (!heap.empty()) {
      const std::uint64_t best = heap.top();
      heap.pop();
      const auto i = static_cast<std::int32_t>(best);
      Link& link = links[i];
      if (best != pair_key(link.merge.rank, i)) continue;
      symbols[i] = link.merge.result;
      symbols[link.next] = no_token;
      links[link.next].merge = no_merge;
      link.next = links[link.next].next;
      if (link.next < count) links[link.next].previous = i;
      update(i);
      if (link.previous >= 0) update(link.previous);
    }
    return std::remove(symbols.begin(), symbols.end(), no_token) - symbols.begin();
  }

  SharedVocabulary vocabulary_;
  BpeMerges merges_;
  BpeOptions options_;
  TokenId unk_id_ = no_token;
  std::array<TokenId, common_chars> common_ids_{};
};

}  // namespace

WordModel bpe_model(SharedVocabulary vocabulary, BpeMerges merges, BpeOptions options) {
  return Bpe(std::move(vocabulary), std::move(merges), std::move(options));
}

void add_merge(BpeMerges& merges, const Vocabulary& vocabulary, std::string_view left,
               std::string_view right, std::uint32_t rank, std::string_view prefix) {
  const auto id_of = [&](std::string_view token) {
    const TokenId id = vocabulary.id_of(token);
    if (id == no_token) {
      fail("the merge of \"{}\" and \"{}\" needs the token \"{}\", which the vocabulary lacks",
           left, right, token);
    }
    return id;
  };
  const std::uint64_t key = pair_key(id_of(left), id_of(right));
  const std::string_view rest = right.substr(right.starts_with(prefix) ? prefix.size() : 0);
  merges[key] = {rank, id_of(std::string(left).append(rest))};
}

std::pair<std::string_view, std::string_view> split_merge(std::string_view merge) {
  const std::size_t space = merge.find(' ', 1);
  if (space == std::string_view::npos) fail("the merge \"{}\" is not two tokens", merge);
  return {merge.substr(0, space), merge.substr(space + 1)};
}

}  // namespace plait::tokenizing
