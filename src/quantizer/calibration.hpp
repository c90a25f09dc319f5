// Running graphs on the calibration data.
#pragma once

#include <span>

#include "compiler/passes/quantized.hpp"
#include "core/support/status_line.hpp"
#include "model/definition.hpp"
#include "plait/quantizer.hpp"
#include "quantizer/activations.hpp"
#include "runtime/engine.hpp"

namespace plait::quantizer {

using Batches = std::vector<Tensors>;

/// The options' batches and pictures, checked against the model's inputs.
Batches calibration_batches(const Model& model, const QuantizeModelOptions& options);

/// Shows how far a loop has come.
class Progress {
 public:
  explicit Progress(bool is_shown) : is_shown_(is_shown) {}

  /// Calls `body` with each number below `count`. An empty `task` is not shown.
  void each(std::string_view task, std::size_t count, const std::function<void(std::size_t)>& body);
  void print(const std::string& line) {
    if (is_shown_) line_.print(line);
  }

 private:
  bool is_shown_;
  StatusLine line_;
};

/// All its graphs share their packed weights.
class Calibrator {
 public:
  Calibrator(Device device, Progress& progress) : device_(device), progress_(progress) {}

  /// Calls `use` with the index of each batch and the graph's outputs for it, on the CPU.
  void run(std::string_view task, const Dag& graph, const Batches& batches,
           const std::function<void(std::size_t, const Tensors&)>& use);

  /// For each of `nodes`, what `probe` makes of its index and its value: a vector of fixed length.
  /// `combine` joins those of two batches.
  Tensors measure(std::string_view task, const Dag& graph, const Tensors& nodes,
                  const Batches& batches,
                  const std::function<Tensor(std::size_t, const Tensor&)>& probe,
                  Tensor (*combine)(const TensorLike&, const TensorLike&));

  /// For each measured activation, the codes that leave it the least squared error.
  NodeMap<CodeMap> code_maps(const Dag& graph, const Activations& activations,
                             const Batches& batches);

 private:
  Device device_;
  Progress& progress_;
  Engine engine_{{.refolds = true}};
};

}  // namespace plait::quantizer
