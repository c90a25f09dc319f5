// The names by which a decoder's inputs and outputs are recognised. They are those of the ONNX
// files that Optimum and ONNX Runtime export.
#pragma once

#include <functional>

#include "model/definition.hpp"

namespace plait {

class DecoderPorts {
 public:
  /// The inputs that a call fills in by itself.
  enum class Role : std::uint8_t {
    ids,
    /// [batch, past + new]
    mask,
    /// [batch, new], not counting padding.
    positions,
    /// [new], counting padding.
    cache_positions,
    /// Whether there is a past.
    has_past,
    token_types,
  };
  /// An input that gets an output of the call before.
  struct State {
    std::size_t input;
    std::size_t output;
    TensorSpec spec;
    std::optional<int> batch_axis{};
    /// Empty for a state of a fixed size.
    std::optional<int> length_axis{};
    /// Cross-attention's keys and values are computed by the first call. Later calls of a merged
    /// decoder give only placeholders for them.
    bool is_constant = false;

    /// Its value in the first call, on the CPU.
    [[nodiscard]] Tensor empty(const TensorLike& batch) const;
  };

  /// Throws, naming it, for an input that nothing would feed.
  DecoderPorts(const Model& decoder, const std::optional<Model>& encoder);

  [[nodiscard]] const std::vector<State>& states() const { return states_; }
  [[nodiscard]] std::size_t logits() const { return logits_; }
  [[nodiscard]] bool takes(Role role) const;

  /// The inputs of a call. `encoded` is from encoded_by().
  [[nodiscard]] Tensors arguments(const std::function<Tensor(Role)>& value_of,
                                  const Tensors& states, const TensorMap& encoded) const;

 private:
  std::vector<TensorSpec> inputs_;
  std::vector<std::pair<std::size_t, Role>> roles_;
  std::vector<State> states_;
  std::vector<std::size_t> from_encoder_;
  std::size_t logits_ = 0;
};

inline constexpr const char* ids_name = "input_ids";
inline constexpr const char* mask_name = "attention_mask";

/// What a decoder may take from a call of an encoder, by name.
TensorMap encoded_by(const Model& encoder, const Tensors& inputs, const Tensors& outputs);

}  // namespace plait
