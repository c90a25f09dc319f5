// What the back end of torch.compile needs. It is for the Python package, and is no public API.
#pragma once

#include <string_view>
#include <vector>

#include "plait/model.hpp"

namespace plait::detail {

/// Whether there is a rule, built in or registered, for an op such as "aten.add".
bool has_torch_rule(std::string_view op);

/// A graph of ATen ops that writes to no input and draws no random numbers. Several threads may
/// call it at once.
class TorchGraph {
 public:
  /// `json` is a Graph of torch.export's schema. Its last inputs are given here, as `frozen`: they
  /// are copied, folded and packed. Throws for a node that the importer does not support.
  TorchGraph(std::string_view json, const Tensors& frozen, Device device);

  /// Inputs may have any strides, and cost no copy if they are dense in the declared order of axes.
  /// Each result is dense in its declared order, and has memory of its own that may be written.
  Tensors operator()(const Tensors& inputs) const;

 private:
  /// The Model's inputs and outputs are row-major, so it takes and gives their axes in this order.
  using AxisOrder = std::vector<int>;

  ModelDefinition define(std::string_view json, const Tensors& frozen, Device device);

  std::vector<AxisOrder> input_orders_;
  std::vector<AxisOrder> output_orders_;
  Model model_;
};

}  // namespace plait::detail
