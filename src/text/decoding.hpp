// The calls of a decoder for one batch: its cache, and the masks and positions of its padding.
#pragma once

#include "model/decoder_ports.hpp"
#include "model/language_model.hpp"

namespace plait {

class Decoding {
 public:
  /// `padding` has the number of masked tokens at the start of each row. `encoded` is from
  /// encoded_by().
  Decoding(const LanguageModel& language, std::vector<std::int64_t> padding, TensorMap encoded);

  /// Appends `ids`, which are [batch, new], and returns the logits of the last `kept` of them as
  /// [batch, kept, vocabulary].
  Tensor feed(const Tensor& ids, std::int64_t kept);

  /// The number of tokens that have been fed.
  [[nodiscard]] std::int64_t length() const { return length_; }
  /// Whether every state has an entry for each token, so that the last ones can be dropped.
  [[nodiscard]] bool can_rewind() const;
  void rewind(std::int64_t length);

 private:
  [[nodiscard]] Tensor input_for(DecoderPorts::Role role, const Tensor& ids) const;

  std::vector<std::int64_t> padding_;
  Model decoder_;
  DecoderPorts ports_;
  TensorMap encoded_;
  Tensors states_;
  std::int64_t length_ = 0;
  /// A model without a cache reads all tokens again in each call.
  Tensor all_ids_;
};

}  // namespace plait
