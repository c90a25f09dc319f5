// A layer behaves as it did in the version of Keras that saved it. These are all the differences
// between versions.
#pragma once

#include <utility>

namespace plait::keras {

struct Dialect {
  /// In Keras 2, hard_sigmoid has the slope 1/5, and layer calls are serialised differently.
  [[nodiscard]] bool is_keras_2() const { return version.first == 2; }
  /// A merge layer masks only the steps that all its inputs mask, rather than those that any input
  /// masks.
  [[nodiscard]] bool merges_keep_steps() const { return since(4); }
  /// A layer whose input is a list propagates a mask.
  [[nodiscard]] bool passes_masks_of_lists() const { return is_keras_2() || since(4); }
  /// A layer that is called with `mask=` propagates that mask, and not the mask of its input.
  [[nodiscard]] bool passes_given_masks() const { return is_keras_2() || since(11); }
  /// A recurrent layer respects its input's mask even if it is given an initial state.
  [[nodiscard]] bool masks_beside_states() const { return is_keras_2(); }
  /// Batch norm leaves masked steps out of its statistics.
  [[nodiscard]] bool batch_norm_heeds_masks() const { return version >= std::pair(2, 12); }
  /// MultiHeadAttention respects the masks of its inputs, and propagates the query's mask.
  [[nodiscard]] bool attention_heeds_masks() const { return version >= std::pair(2, 10); }
  /// MultiHeadAttention also removes the masks from its input tensors, so that later layers find
  /// none.
  [[nodiscard]] bool attention_strips_masks() const { return since(8); }
  /// Without dropout, multi-head attention uses the Keras back end's fused op.
  [[nodiscard]] bool fuses_attention() const { return since(7); }
  /// A softmax over fully masked scores gives zeros, and not equal weights.
  [[nodiscard]] bool softmax_zeroes_masked() const { return since(10); }
  /// The same, for Attention and AdditiveAttention.
  [[nodiscard]] bool attention_zeroes_masked() const { return since(16); }
  /// Recurrent layers and TimeDistributed propagate the mask that they were given.
  [[nodiscard]] bool sequences_keep_masks() const { return !since(16); }
  /// With recurrent dropout, each gate of a cell has its own dropout masks.
  [[nodiscard]] bool drops_by_gate() const { return since(8); }
  /// A call that did not pass `training` is serialised with the layer's default for it.
  [[nodiscard]] bool records_default_training() const { return since(0) && !since(16); }

  /// Major and minor.
  std::pair<int, int> version{3, 0};
  /// Theano does true convolution where the other back ends do cross-correlation, so its kernels
  /// are flipped.
  bool is_theano = false;

 private:
  [[nodiscard]] bool since(int minor) const { return version >= std::pair(3, minor); }
};

}  // namespace plait::keras
