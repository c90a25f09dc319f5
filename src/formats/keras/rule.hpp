// The importer's rules, and a call of a layer as its rule sees it.
#pragma once

#include "core/graph/op.hpp"
#include "formats/common/importing.hpp"
#include "formats/keras/layer.hpp"

namespace plait::keras {

/// A layer that is being called.
class Site {
 public:
  /// `given` has the settings and the arguments, under the names in the rule's signature.
  Site(const Layer& layer, KerasValue given) : layer(layer), given_(std::move(given)) {}

  /// An argument of the call, or else a setting of the layer, or else None.
  KerasValue operator[](std::string_view name) const { return given_[name]; }
  /// The first argument, whatever its name.
  [[nodiscard]] KerasValue first() const { return given_[first_name]; }
  /// The first argument as one tensor.
  [[nodiscard]] Tensor input() const { return first().tensor(); }
  /// input(), cast to the layer's floating-point dtype.
  [[nodiscard]] Tensor real_input() const { return input().astype(real_dtype()); }
  /// All tensors of the first argument, each with the mask that the call has for it.
  [[nodiscard]] std::vector<Flow> flows() const;
  /// The mask of the first tensor.
  [[nodiscard]] Tensor mask() const { return flows().front().mask; }
  /// The mask that the output gets, if the layer propagates masks.
  [[nodiscard]] Tensor passed_mask() const;

  /// A layer computes in float32 unless its policy is float64. Half precision is chosen by
  /// LoadOptions::dtype.
  [[nodiscard]] DType real_dtype() const;
  /// The mode that the call forces. Empty if it follows the Model's mode.
  [[nodiscard]] std::optional<bool> training() const;
  /// Records that plait lacks `what`, a training behaviour of the layer. Model::train() then
  /// refuses. If the call forces training mode, this throws at once.
  void refuse_training(const std::string& what) const;

  [[nodiscard]] Tensor weight(std::string_view name) const;
  /// Undefined if the layer has no such weight.
  [[nodiscard]] Tensor optional_weight(std::string_view name) const;
  /// Calls the sublayer in the setting `part`, in the mode of this call.
  [[nodiscard]] KerasValue call(std::string_view part, const KerasValue& input,
                                KerasValue::Dict keywords = {}) const;

  static constexpr std::string_view first_name = "input";

  const Layer& layer;

 private:
  KerasValue given_;
};

struct Traits {
  /// The weights of a layer with this configuration, in Keras's order.
  Weights (*weights)(const Layer&) = nullptr;
  /// An output that has no mask of its own gets the input's mask.
  bool keeps_mask = false;
  /// The default of the argument `training`, which some versions serialise as if it had been
  /// passed.
  std::optional<bool> default_training = false;
};
inline constexpr Traits keeps_mask{.keeps_mask = true};

struct Rule {
  /// The layer classes and ops that it handles: "Add ops.Add tf.add".
  std::string_view kinds;
  /// The arguments after the first, and the settings: "value key; axis/dim padding=valid|same".
  /// Those before a semicolon may be positional. A slash gives an alias, and "=" lists the allowed
  /// values. With a leading star, all positional arguments form the first argument, as a list.
  ///
  /// Anything else is refused unless it is None or False, since ignoring it would change answers.
  /// "..." accepts everything.
  std::string_view signature;
  /// It returns a Tensor, unless it returns masks or several tensors.
  std::function<KerasValue(const Site&)> meaning;
  Traits traits{};
};

/// The rule that has `kind` among its kinds, or null.
const Rule* find_rule(std::string_view kind);

/// Whether a setting holds a layer, and not a name or a function.
bool is_layer(const KerasValue& setting);

/// Throws an error that lists every feature of these steps that plait lacks, if there is one.
void require_support(const std::vector<const LayerCall*>& steps);

/// The outputs of a step whose Links have been replaced by tensors. The first `wanted` outputs are
/// used.
KerasValue run_step(const LayerCall& step, std::size_t wanted = 1);

/// Whether a call removes the masks from its input tensors.
bool strips_masks(const Layer& layer);

/// run_step(), for a layer with a user's rule.
KerasValue run_custom(const LayerCall& step, std::size_t wanted);

}  // namespace plait::keras
