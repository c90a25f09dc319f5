// What the importer knows of a class of layers, and a call of a layer as its rule sees it.
#pragma once

#include "core/graph/op.hpp"
#include "formats/common/importing.hpp"
#include "formats/keras/layer.hpp"

namespace plait::keras {

/// A layer that is being called.
class Site {
 public:
  /// `given` has the settings and the arguments, by the names that the rule has for them.
  Site(const Layer& layer, KerasValue given) : layer(layer), given_(std::move(given)) {}

  /// An argument of the call, or else a setting of the layer, or else None.
  KerasValue operator[](std::string_view name) const { return given_[name]; }
  /// The first argument, whatever its name.
  [[nodiscard]] KerasValue first() const { return given_[first_name]; }
  /// That, as one tensor.
  [[nodiscard]] Tensor input() const { return first().tensor(); }
  /// The same, as floats of the layer's dtype.
  [[nodiscard]] Tensor real_input() const { return input().astype(real_dtype()); }
  /// All tensors of the first argument, each with the mask that the call has for it.
  [[nodiscard]] std::vector<Flow> flows() const;
  /// That of the first.
  [[nodiscard]] Tensor mask() const { return flows().front().mask; }
  /// The mask that the output gets, if the layer hands one on.
  [[nodiscard]] Tensor passed_mask() const;

  /// A layer computes in float32 unless its policy is float64. Halves are LoadOptions::dtype.
  [[nodiscard]] DType real_dtype() const;
  /// The mode that the call insists on, if it does not follow the Model's.
  [[nodiscard]] std::optional<bool> training() const;
  /// plait lacks `what` the layer does in training. So Model::train() refuses, or else the import
  /// does, if the call insists on training.
  void refuse_training(const std::string& what) const;

  [[nodiscard]] Tensor weight(std::string_view name) const;
  /// It is undefined if the layer has none.
  [[nodiscard]] Tensor optional_weight(std::string_view name) const;
  /// Calls the layer in the setting `part`, in the mode of this call.
  [[nodiscard]] KerasValue call(std::string_view part, const KerasValue& input,
                                KerasValue::Dict keywords = {}) const;

  static constexpr std::string_view first_name = "input";

  const Layer& layer;

 private:
  KerasValue given_;
};

struct Traits {
  /// The weights of a layer of these settings, in Keras's order.
  Weights (*weights)(const Layer&) = nullptr;
  /// An output that has no mask of its own gets that of the input.
  bool keeps_mask = false;
  /// The default of its call's argument `training`, which some versions write down as if it had
  /// been given.
  std::optional<bool> default_training = false;
};
inline constexpr Traits keeps_mask{.keeps_mask = true};

struct Rule {
  using One = Tensor (*)(const Site&);
  /// For a layer that gives masks, or several tensors.
  using Any = KerasValue (*)(const Site&);

  Rule(std::string_view kinds, std::string_view signature, One meaning, Traits traits = {})
      : kinds(kinds), signature(signature), meaning(meaning), traits(traits) {}
  Rule(std::string_view kinds, std::string_view signature, Any meaning, Traits traits = {})
      : kinds(kinds), signature(signature), meaning(meaning), traits(traits) {}

  /// Classes of layers, and ops: "Add ops.Add tf.add".
  std::string_view kinds;
  /// The arguments after the first, and the settings: "value key; axis/dim padding=valid|same".
  /// Those before a semicolon may come by position. One may have further names, and may be limited
  /// to some values. With a star in front, all positions make the first argument, as a list.
  ///
  /// Anything else is refused unless it is None or False, since ignoring it would change answers.
  /// "..." admits all.
  std::string_view signature;
  std::variant<One, Any> meaning;
  Traits traits;
};

/// The rule that has `kind` among its kinds, or null.
const Rule* find_rule(std::string_view kind);

/// Whether a setting holds a layer, and not a name or a function.
bool is_layer(const KerasValue& setting);

/// Adds all that plait lacks for this step.
void find_unsupported(const LayerCall& step, UnsupportedFeatures& unsupported);

/// The outputs of a step whose arguments are at hand. The first `wanted` of them are used.
KerasValue run_step(const LayerCall& step, std::size_t wanted = 1);

/// Whether a call takes the masks off the tensors that it is given.
bool strips_masks(const Layer& layer);

/// run_step(), for a layer with a rule of the user's.
KerasValue run_custom(const LayerCall& step, std::size_t wanted);

}  // namespace plait::keras
