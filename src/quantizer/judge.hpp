// How far a quantised graph's outputs are from those of the float graph.
#pragma once

#include "quantizer/calibration.hpp"

namespace plait::quantizer {

/// A few batches from all over the data, for measurements that are repeated for each layer.
Batches sample_of(const Batches& batches);

class Judge {
 public:
  Judge(const Dag& graph, Calibrator& calibrator, const Batches& batches);

  /// The relative error of the worst output. `graph` has the outputs of the float one.
  double error_of(const Dag& graph, std::string_view task) { return error_on(all_, graph, task); }
  double error_on_sample(const Dag& graph) { return error_on(sample_, graph, {}); }

 private:
  struct Cases {
    Batches inputs;
    Batches expected{};
  };

  double error_on(Cases& cases, const Dag& graph, std::string_view task);

  Dag reference_;
  Calibrator& calibrator_;
  Cases all_;
  Cases sample_;
};

}  // namespace plait::quantizer
