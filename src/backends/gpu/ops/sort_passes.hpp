// What the merge sort and the radix sort share: the items that pass from one launch to the next.
//
// An item is a few int32 words: the element's position in its row, and then its key, from the low
// word up. Keys are made from the elements' bits, so sorting needs no float64 and flushes nothing.
// A key of fewer than 32 bits fills the top of its word.
#pragma once

#include "backends/gpu/ops/claims.hpp"

namespace plait::gpu {

class SortPasses {
 public:
  SortPasses(const Call& call, Lowering& lowering, const TemplateTarget& target);

  /// Defines `unsorted` and `row_length`, for the items that the last pass left.
  void define_source(KernelTemplate& kernel, int threads) const;
  /// Defines `load_tile`, which fills `mine$` with every `threads`th item of a tile: of one of the
  /// `pieces` of a long row, or of several short rows that are each padded to `span`. Padding has
  /// the largest key. The first pass makes its items from the input.
  void define_loading(KernelTemplate& kernel, int threads) const;
  /// Defines `store(at)`, which stores the pool's item `place`, and `sorted_length`. Then moves on
  /// to what the pass leaves: `count` items of each row, or the result if it `is_last`.
  void define_result(KernelTemplate& kernel, std::int64_t count, bool is_last);

  [[nodiscard]] std::int64_t rows() const { return lines_.x.shape[0]; }
  [[nodiscard]] std::int64_t length() const { return length_; }
  /// The length of the result.
  [[nodiscard]] std::int64_t k() const { return lines_.y.shape[1]; }
  [[nodiscard]] int key_bytes() const { return static_cast<int>(byte_size(lines_.x.dtype)); }
  [[nodiscard]] int words() const { return key_bytes() == 8 ? 3 : 2; }

  Lowering& lowering;
  const TemplateTarget& target;

 private:
  Lines lines_;
  bool descending_;
  /// [words, rows × length], or undefined before the first pass.
  Operand items_;
  std::int64_t length_;
};

void emit_merge_sort(SortPasses& passes);
void emit_radix_sort(SortPasses& passes);

}  // namespace plait::gpu
