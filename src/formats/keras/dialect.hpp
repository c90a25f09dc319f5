// A layer means what it meant in the Keras that saved it. This is all that has changed.
#pragma once

#include <utility>

namespace plait::keras {

struct Dialect {
  /// Its hard_sigmoid has the slope 1/5, and it writes down the calls of layers in another way.
  [[nodiscard]] bool is_keras_2() const { return version.first == 2; }
  /// A merge masks only what all its inputs mask, and not what any of them does.
  [[nodiscard]] bool merges_keep_steps() const { return since(4); }
  /// A layer whose input is a list hands on a mask at all.
  [[nodiscard]] bool passes_masks_of_lists() const { return is_keras_2() || since(4); }
  /// A layer that is called with `mask=` hands on that, and not the mask of its input.
  [[nodiscard]] bool passes_given_masks() const { return is_keras_2() || since(11); }
  /// A recurrent layer heeds its input's mask even if it is given an initial state.
  [[nodiscard]] bool masks_beside_states() const { return is_keras_2(); }
  /// Batch norm leaves masked steps out of its statistics.
  [[nodiscard]] bool batch_norm_heeds_masks() const { return version >= std::pair(2, 12); }
  /// MultiHeadAttention heeds the masks of its inputs, and hands on that of the query.
  [[nodiscard]] bool attention_heeds_masks() const { return version >= std::pair(2, 10); }
  /// It also takes them off those tensors, so that the layers which run later find none.
  [[nodiscard]] bool attention_strips_masks() const { return since(8); }
  /// Without dropout, the attention of several heads goes to the back end's own op.
  [[nodiscard]] bool fuses_attention() const { return since(7); }
  /// A softmax over nothing but masked scores gives zeros, and not equal weights.
  [[nodiscard]] bool softmax_zeroes_masked() const { return since(10); }
  /// The same, for Attention and AdditiveAttention.
  [[nodiscard]] bool attention_zeroes_masked() const { return since(16); }
  /// Recurrent layers and TimeDistributed hand on the mask that they got.
  [[nodiscard]] bool sequences_keep_masks() const { return !since(16); }
  /// With recurrent dropout, each gate of a cell has dropout masks of its own.
  [[nodiscard]] bool drops_by_gate() const { return since(8); }
  /// A call is written down with the layer's default for `training`, although it gave none.
  [[nodiscard]] bool records_default_training() const { return since(0) && !since(16); }

  /// Major and minor.
  std::pair<int, int> version{3, 0};
  /// Theano convolves where all others correlate, so its kernels are flipped.
  bool is_theano = false;

 private:
  [[nodiscard]] bool since(int minor) const { return version >= std::pair(3, minor); }
};

}  // namespace plait::keras
