// Helpers for the attention rules. Queries, keys and values are [batch, heads, length, size].
#pragma once

#include "formats/onnx/rules/families.hpp"
#include "ops/network/grouped_attention.hpp"

namespace plait::onnx {

/// Splits [batch, length, heads · size] into heads. A tensor with four axes is returned as it is.
Tensor split_heads(const Tensor& x, std::int64_t heads);
Tensor join_heads(const Tensor& x);
/// Appends keys or values to those of a cache, which may be undefined.
Tensor with_past(const Tensor& past, const Tensor& present);
/// grouped_attention() in the dtype of the query. A float32 mask is not rounded to half precision,
/// where a finite score could become -inf.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const GroupedAttentionOptions& options);

}  // namespace plait::onnx
