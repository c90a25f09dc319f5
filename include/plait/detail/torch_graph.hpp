// Support for the torch.compile back end. Only the Python package uses it; it is not public API.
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
  /// `json` is a Graph in torch.export's schema. `frozen` gives the values of its last inputs,
  /// which are copied, folded and packed. Throws for a node that the importer does not support.
  TorchGraph(std::string_view json, const Tensors& frozen, Device device);

  /// Inputs may have any strides, and are not copied if they are dense in their declared axis
  /// order. Each result is dense in its declared order, and has its own writable memory.
  Tensors operator()(const Tensors& inputs) const;

 private:
  /// The axis order in which a tensor is row-major, as the Model's inputs and outputs must be.
  using AxisOrder = std::vector<int>;

  ModelDefinition define(std::string_view json, const Tensors& frozen, Device device);

  std::vector<AxisOrder> input_orders_;
  std::vector<AxisOrder> output_orders_;
  Model model_;
};

}  // namespace plait::detail
