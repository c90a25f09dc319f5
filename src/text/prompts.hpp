// From the prompts of a call to what its decoder reads first.
#pragma once

#include "model/language_model.hpp"

namespace plait {

struct DecoderStart {
  /// The first tokens of each row.
  std::vector<TokenIds> rows;
  /// From encoded_by().
  TensorMap encoded{};
  /// The tokens that the encoder read for the first row.
  TokenIds source{};

  /// For each row, how much shorter it is than the longest.
  [[nodiscard]] std::vector<std::int64_t> padding() const;
};

/// Whether a prompt gives the same logits when it is padded. A mask alone does not promise that,
/// since a decoder without "position_ids" may count the padding in its positions.
bool hides_padding(const LanguageModel& language);

/// Checks the prompts, and runs the encoder if there is one.
DecoderStart start_of(const LanguageModel& language, const Prompts& prompts);

enum class Side : std::uint8_t { left, right };
/// The rows as a matrix on the CPU.
Tensor padded_rows(const std::vector<TokenIds>& rows, std::int64_t pad_token, Side side);

}  // namespace plait
