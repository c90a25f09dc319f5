// Runs the graphs of torch.compile on PyTorch's own memory.
#include "plait/detail/torch_graph.hpp"

#include <algorithm>

#include "core/graph/folding_limit.hpp"
#include "core/tensor/variable.hpp"
#include "formats/torch/interpreter.hpp"
#include "model/specs.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait::torch {
namespace {

/// The axes from the outermost in memory to the innermost. Unlike order_of(), it also places those
/// of size 1, from whose strides PyTorch infers a memory format.
Order declared_order(const Argument& value) {
  if (!value.declared->example) return row_major(value.declared->type.shape.size());
  const Declaration::Example& example = *value.declared->example;
  Order order = row_major(example.shape.size());
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
    return std::pair(example.layout.strides[axis], example.shape[axis] > 1);
  });
  return order;
}

Order inverse_of(const Order& order) {
  Order inverse = row_major(order.size());
  std::ranges::sort(inverse, {}, [&](int axis) { return order[axis]; });
  return inverse;
}

Tensor permuted(const Tensor& x, const Order& order) {
  return std::ranges::is_sorted(order) ? x : permute_dims(x, Integers(order.begin(), order.end()));
}

/// A handle that counts as a user of the memory, even if `x` is a constant's or an input's node.
Tensor new_handle(const Tensor& x) { return make_value(x.node().type, x.device(), x.node().data); }

/// `y`, whose axes are permuted by `order`, with the axes back in place and in memory that nothing
/// else references.
Tensor handed_over(Tensor y, const Order& order) {
  if (y.node().data.storage.use_count() > 1 || !y.is_contiguous()) y = y.clone();
  const Shape shape = arranged_by(y.shape(), inverse_of(order));
  Data data = y.node().data;
  data.layout.strides = dense_strides(shape, order);
  return make_value({y.dtype(), shape}, y.device(), std::move(data));
}

}  // namespace
}  // namespace plait::torch

namespace plait::detail {

bool has_torch_rule(std::string_view op) {
  return torch::find_rule(op) != nullptr || torch::custom_meaning(std::string(op));
}

TorchGraph::TorchGraph(std::string_view json, const Tensors& frozen, Device device)
    : model_(define(json, frozen, device)) {}

ModelDefinition TorchGraph::define(std::string_view json, const Tensors& frozen, Device device) {
  const torch::Block block = torch::parse_block(json);
  torch::require_support(block);

  ModelDefinition definition;
  definition.device = device;
  for (const Tensor& weight : frozen)
    definition.buffers.emplace_back(std::to_string(definition.buffers.size()), variable(weight));

  const DeviceScope on_cpu{Device()};
  const FoldingLimit thrifty;
  Trace trace(Trace::Mode::deferred);
  torch::Interpreter interpreter("a graph of torch.compile");
  torch::Interpreter::TorchValues values;
  Tensors inputs;
  while (inputs.size() + frozen.size() < block.inputs.size()) {
    const torch::Argument& input = block.inputs[inputs.size()];
    const Type& type = input.declared->type;
    const Order& order = input_orders_.emplace_back(torch::declared_order(input));
    definition.inputs.push_back({input.text, arranged_by(type.shape, order), type.dtype});
    inputs.push_back(placeholder_for(definition.inputs.back()));
    values.push_back(interpreter.hold(torch::permuted(inputs.back(), torch::inverse_of(order))));
  }
  for (const auto& [name, weight] : definition.buffers)
    values.push_back(interpreter.hold(read(weight)));

  Tensors outputs;
  for (const torch::Interpreter::TorchValue& value : interpreter.run(block, values)) {
    const torch::Argument& output = block.outputs.at(outputs.size());
    if (!value) fail("\"{}\" has no value", output.text);
    const Order& order = output_orders_.emplace_back(torch::declared_order(output));
    const Tensor& y = outputs.emplace_back(torch::permuted(torch::Memory::read(*value), order));
    definition.outputs.push_back({output.text, y.shape(), y.dtype()});
  }
  definition.graph = trace.finish(inputs, outputs);
  return definition;
}

Tensors TorchGraph::operator()(const Tensors& inputs) const {
  const NoGrad no_grad;
  Tensors arranged;
  for (const Tensor& x : inputs)
    arranged.push_back(torch::permuted(x, input_orders_.at(arranged.size())));
  Tensors results = model_.call(arranged);
  std::ranges::transform(results, results.begin(), torch::new_handle);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = torch::handed_over(std::move(results[i]), output_orders_[i]);
  return results;
}

}  // namespace plait::detail
