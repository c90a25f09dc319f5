// What happens to the ids of a text or a pair: truncation, then special tokens, then padding.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/tokenizer.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace plait::tokenizing {

struct TemplatePart {
  enum class Kind { token, first_text, second_text };
  Kind kind = Kind::token;
  TokenId id = no_token;
  std::int64_t type_id = 0;
};
using Template = std::vector<TemplatePart>;

struct Templates {
  Template single{{.kind = TemplatePart::Kind::first_text}};
  Template pair{{.kind = TemplatePart::Kind::first_text},
                {.kind = TemplatePart::Kind::second_text, .type_id = 1}};
};
/// [CLS] A [SEP] B [SEP]
Templates bert_templates(TokenId cls, TokenId sep);
/// <s> A </s> </s> B </s>
Templates roberta_templates(TokenId cls, TokenId sep);
/// Puts the same tokens around each text. Either may be no_token.
Templates enclosing_templates(TokenId before, TokenId after);

struct Truncation {
  /// Which text of a pair loses tokens.
  enum class Strategy { longest_first, only_first, only_second };
  /// 0 means no limit.
  std::size_t max_length = 0;
  Strategy strategy = Strategy::longest_first;
  TextSide side = TextSide::right;
};

struct Padding {
  std::size_t least_length = 0;
  std::size_t multiple = 1;
  TextSide side = TextSide::right;
  /// Unset if the file asks for no padding. 0 is then the last resort.
  std::optional<std::int64_t> id{};
  std::int64_t type_id = 0;

  /// The length of the rows, if the longest has `length` ids.
  [[nodiscard]] std::size_t padded_length(std::size_t length) const;
};

/// The three have equal lengths.
struct Encoding {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> type_ids;
  std::vector<std::int64_t> attention_mask;
};

Encoding post_process(const TokenIds& first, const std::optional<TokenIds>& second,
                      const Templates& templates, bool add_special_tokens,
                      const Truncation& truncation);
void pad_encoding(Encoding& encoding, std::size_t length, const Padding& padding);

}  // namespace plait::tokenizing
