// A model as one list of steps, in which nested models are written out.
#pragma once

#include "formats/keras/layer.hpp"

namespace plait::keras {

class Schedule {
 public:
  /// `call` is that of a model, on tensors.
  explicit Schedule(const LayerCall& call);

  /// Links, in the lists and dicts that the model gives.
  [[nodiscard]] const KerasValue& outputs() const { return outputs_; }
  /// The first output of the first call of the layer with this path, or else with this name.
  [[nodiscard]] Link output_of(const std::string& layer) const;

  /// The steps that these Links need, in order.
  [[nodiscard]] std::vector<const LayerCall*> steps_for(const KerasValue& links) const;
  /// Runs those, and gives `links` with the results in their place. If `file` is given, nodes get
  /// their layer in that file as their origin.
  [[nodiscard]] KerasValue run(const KerasValue& links,
                               const std::optional<std::string>& file = {}) const;

 private:
  KerasValue add_model(const LayerCall& call, int depth);

  std::vector<LayerCall> steps_;
  KerasValue outputs_;
  std::vector<std::pair<const Layer*, Link>> first_outputs_;
};

}  // namespace plait::keras
