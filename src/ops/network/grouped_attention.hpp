// Attention for decoders. The operands are [batch..., heads, length, size], and each head of the
// keys and values serves a group of adjacent query heads. The head counts must be known.
#pragma once

#include "core/graph/op.hpp"
#include "plait/functional.hpp"

namespace plait {

struct GroupedAttentionOptions : AttentionOptions {
  /// How many keys are valid, from the first on: [batch, 1, 1, 1]. The default is all.
  Tensor key_lengths{};
  /// The position of the first query among the keys, for the window and for `is_causal`. If it is
  /// negative, the last query is at the last valid key.
  std::int64_t query_offset = 0;
  /// How many keys a query sees before and after its own position. Negative means no limit.
  std::int64_t left_window = -1;
  std::int64_t right_window = -1;
  /// If positive, the scores become softcap · tanh(scores / softcap) before they are masked.
  double softcap = 0;
  /// [heads, 1, 1]: a logit that takes part in the softmax, but has no value.
  Tensor sinks{};
  /// The default is float32 at least.
  std::optional<DType> softmax_dtype{};
};

/// Records one op, unless there is dropout or scaled_dot_product_attention() does the same.
Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const GroupedAttentionOptions& options);

/// The options of a recorded call.
GroupedAttentionOptions grouped_options_of(const Call& call);

/// The same as one attention_op with KeyBounds, which needs no mask for them and has no gradient.
/// Undefined if that op lacks one of the options. All sizes must be known.
Tensor as_bounded_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                            const GroupedAttentionOptions& options);

/// Whether a recorded call does more than scaled_dot_product_attention() of repeated heads.
bool needs_lengths(const Call& call);

enum class ScoreStage : std::uint8_t { scaled, capped, masked, softmax };
/// The scores of that attention, without sinks, as they are after `stage`.
Tensor attention_scores(const Tensor& query, const Tensor& key,
                        const GroupedAttentionOptions& options, ScoreStage stage);

/// Repeats each head of x for its group, so that there are `heads`.
Tensor repeat_heads(const Tensor& x, std::int64_t heads);

}  // namespace plait
