// What the rules for attention share. Queries, keys and values are [batch, heads, length, size].
#pragma once

#include <optional>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {

/// From [batch, length, heads · size]. What has four axes already stays as it is.
Tensor split_heads(const Tensor& x, std::int64_t heads);
Tensor join_heads(const Tensor& x);
/// Repeats each head of x for the group, among `heads`, that shares it.
Tensor shared_among(std::int64_t heads, const Tensor& x);
/// Keys or values after those of a cache, which may be undefined.
Tensor after(const Tensor& past, const Tensor& present);

/// The rows of a table of cosines or sines for these positions, which are [batch, length].
Tensor angles_at(const Tensor& positions, const Tensor& table, std::int64_t length);
/// Turns pairs of the first `turned` elements of each head. The tables are [batch, length, pairs].
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, std::int64_t turned,
               bool interleaved);

struct Attention {
  /// Hides the keys for which `visible` is false.
  void restrict_to(const Tensor& visible);
  /// Hides the keys that lie more than `before` places before a query, or more than `after` places
  /// after it. A negative bound is none. The first query stands at the key `offset`.
  void restrict_to_window(const TensorLike& offset, std::int64_t before, std::int64_t after);
  /// Adds floats to the scores. It comes before any restriction.
  void add_bias(const Tensor& bias);

  /// The steps to the weights, in ONNX's order.
  enum class Stage : std::uint8_t { product, capped, masked, weights };
  [[nodiscard]] Tensor scores(Stage stage) const;
  /// It is one fused op, unless there is a cap or a softmax of a dtype of its own.
  [[nodiscard]] Tensor result() const;

  Tensor query;
  Tensor key;
  Tensor value;
  /// The mask, and the scale.
  AttentionOptions options{};
  /// If positive, scores are squashed to within this.
  double softcap = 0;
  std::optional<DType> softmax_dtype{};
};

}  // namespace plait::onnx
