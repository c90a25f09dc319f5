#include "text/tokenizer/post_processing.hpp"

#include <algorithm>
#include <span>

#include "core/support/fail.hpp"

namespace plait::tokenizing {
namespace {

using PartKind = TemplatePart::Kind;

/// How many ids each text keeps, if together they may have `room`.
std::pair<std::size_t, std::size_t> kept_lengths(std::size_t first, std::size_t second,
                                                 std::size_t room, Truncation::Strategy strategy) {
  if (first + second <= room) return {first, second};
  if (strategy == Truncation::Strategy::longest_first) {
    const std::size_t shorter = std::min({first, second, room / 2});
    return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
  }
  const bool cuts_first = strategy == Truncation::Strategy::only_first;
  const std::size_t uncut = cuts_first ? second : first;
  if (uncut >= room) {
    fail("the tokenizer truncates only the {} text, but the other has {} ids with room for {}",
         cuts_first ? "first" : "second", uncut, room);
  }
  return cuts_first ? std::pair(room - second, second) : std::pair(first, room - first);
}

}  // namespace

Templates bert_templates(TokenId cls, TokenId sep) {
  Templates templates = enclosing_templates(no_token, sep);
  templates.single.insert(templates.single.begin(), {.id = cls});
  templates.pair.insert(templates.pair.begin(), {.id = cls});
  return templates;
}

Templates roberta_templates(TokenId cls, TokenId sep) {
  Templates templates = enclosing_templates(cls, sep);
  templates.pair[templates.single.size()].id = sep;
  for (TemplatePart& part : templates.pair) part.type_id = 0;
  return templates;
}

Templates enclosing_templates(TokenId before, TokenId after) {
  Templates templates{.single = {}, .pair = {}};
  const auto enclose = [&](Template& parts, PartKind text, std::int64_t type_id) {
    if (before != no_token) parts.push_back({.id = before, .type_id = type_id});
    parts.push_back({.kind = text, .type_id = type_id});
    if (after != no_token) parts.push_back({.id = after, .type_id = type_id});
  };
  enclose(templates.single, PartKind::first_text, 0);
  enclose(templates.pair, PartKind::first_text, 0);
  enclose(templates.pair, PartKind::second_text, 1);
  return templates;
}

Encoding post_process(const TokenIds& first, const std::optional<TokenIds>& second,
                      const Templates& templates, bool add_special_tokens,
                      const Truncation& truncation) {
  const Template& parts = second ? templates.pair : templates.single;
  std::span<const TokenId> first_ids = first;
  std::span<const TokenId> second_ids;
  if (second) second_ids = *second;

  if (truncation.max_length > 0) {
    const std::size_t specials =
        add_special_tokens ? std::ranges::count(parts, PartKind::token, &TemplatePart::kind) : 0;
    if (specials > truncation.max_length) {
      fail("max_length is {}, but the special tokens alone take {}", truncation.max_length,
           specials);
    }
    const auto [first_kept, second_kept] = kept_lengths(
        first_ids.size(), second_ids.size(), truncation.max_length - specials, truncation.strategy);
    const bool keeps_start = truncation.side == TextSide::right;
    first_ids = keeps_start ? first_ids.first(first_kept) : first_ids.last(first_kept);
    second_ids = keeps_start ? second_ids.first(second_kept) : second_ids.last(second_kept);
  }

  Encoding encoding;
  for (const TemplatePart& part : parts) {
    if (part.kind != PartKind::token) {
      const std::span text = part.kind == PartKind::first_text ? first_ids : second_ids;
      encoding.ids.insert(encoding.ids.end(), text.begin(), text.end());
    } else if (add_special_tokens) {
      encoding.ids.push_back(part.id);
    }
    encoding.type_ids.resize(encoding.ids.size(), part.type_id);
  }
  encoding.attention_mask.resize(encoding.ids.size(), 1);
  return encoding;
}

std::size_t Padding::padded_length(std::size_t length) const {
  return (std::max(length, least_length) + multiple - 1) / multiple * multiple;
}

void pad_encoding(Encoding& encoding, std::size_t length, const Padding& padding) {
  const auto fill = [&](std::vector<std::int64_t>& values, std::int64_t value) {
    values.insert(padding.side == TextSide::left ? values.begin() : values.end(),
                  length - values.size(), value);
  };
  fill(encoding.ids, padding.id.value_or(0));
  fill(encoding.type_ids, padding.type_id);
  fill(encoding.attention_mask, 0);
}

}  // namespace plait::tokenizing
