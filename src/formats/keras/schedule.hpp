// A model as one list of steps, with nested models inlined.
#pragma once

#include "formats/keras/layer.hpp"

namespace plait::keras {

class Schedule {
 public:
  /// `call` is a call of a model on tensors.
  explicit Schedule(const LayerCall& call);

  /// Links, nested in lists and dicts as the model returns them.
  [[nodiscard]] const KerasValue& outputs() const { return outputs_; }
  /// The first output of the first call of the layer with this path, or else with this name.
  [[nodiscard]] Link output_of(const std::string& layer) const;

  /// The steps that these Links need, in order.
  [[nodiscard]] std::vector<const LayerCall*> steps_for(const KerasValue& links) const;
  /// Runs the steps that `links` need, and returns `links` with each Link replaced by its result.
  /// If `file` is given, each node's origin is its layer in that file.
  [[nodiscard]] KerasValue run(const KerasValue& links,
                               const std::optional<std::string>& file = {}) const;

 private:
  KerasValue add_model(const LayerCall& call, int depth);

  std::vector<LayerCall> steps_;
  KerasValue outputs_;
  std::vector<std::pair<const Layer*, Link>> first_outputs_;
};

}  // namespace plait::keras
