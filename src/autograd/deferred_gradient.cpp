#include "autograd/deferred_gradient.hpp"

#include <algorithm>

#include "core/graph/identity.hpp"
#include "core/tensor/sequence.hpp"
#include "ops/control/deferred.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// y, the sequences that it is taken from, and their inputs.
Tensors nodes_behind(const Tensor& y) {
  return topological_order({y}, [&](const Node& node) {
    return &node != &y.node() && node.type.kind != Type::Kind::sequence;
  });
}

/// The positions of the operands whose elements must be known before y can be computed again.
std::vector<std::size_t> deciding_positions(const Tensor& y, const Tensors& operands) {
  std::vector<std::size_t> positions;
  for (const Tensor& x : nodes_behind(y)) {
    if (!same_node(x, y) && !is_sequence(x)) continue;
    const Op* op = x.node().op;
    if (op->on_host && op != &item_op && op != &sequence_op) {
      fail_at(x.node().origin.get(),
              fmt::format("grad: \"{}\" depends on the elements of a tensor, so compile() cannot "
                          "differentiate it. Call backward() outside the function",
                          op->name));
    }
    for (const Tensor& input : deciding_inputs(x.node())) {
      const auto found = std::ranges::find_if(operands, std::bind_front(same_node, input));
      positions.push_back(found - operands.begin());
    }
  }
  return positions;
}

/// Runs `forward` again and differentiates it. The last input is the gradient of its output.
Tensors differentiate_again(const Dag& forward, const std::vector<bool>& needed, Tensors inputs) {
  const GradOptions options{{inputs.back()}, is_grad_enabled()};
  inputs.pop_back();
  const GradMode recording(true);
  const std::uint64_t first_new_id = Node().id;
  Tensors wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!needed[i]) continue;
    wanted.push_back(inputs[i] = apply(identity_op, {inputs[i]}));
    inputs[i].node().requires_grad = true;
  }
  const Tensors outputs = replay(forward, inputs);
  const auto is_older = [=](const Node& node) { return node.id < first_new_id; };
  for (const Tensor& x : topological_order(outputs, is_older)) {
    if (!is_older(x.node()) && x.node().op != nullptr && x.node().op->effectful)
      fail("it would draw its random numbers again. Call backward() outside compile()");
  }
  return grad(outputs, wanted, options);
}

}  // namespace

bool is_dynamic(const Tensor& y) {
  return !y.node().has_data() &&
         !(has_static_shape(y) && std::ranges::all_of(y.node().inputs, has_static_shape));
}

Tensors tensor_operands(const Tensor& y) {
  Tensors operands = nodes_behind(y);
  std::erase_if(operands, [&](const Tensor& x) { return same_node(x, y) || is_sequence(x); });
  return operands;
}

Tensors deferred_gradients(const Tensor& y, const Tensors& operands,
                           const std::vector<bool>& needed, const Tensor& dy) {
  std::vector<Type> types;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (needed[i]) types.push_back(operands[i].node().type);
  }
  Tensors inputs = operands;
  inputs.push_back(dy);
  const Tensors found = defer("gradient", std::move(inputs), types,
                              std::bind_front(differentiate_again, Dag{operands, {y}}, needed),
                              {.values = deciding_positions(y, operands)});

  Tensors gradients(operands.size());
  for (std::size_t i = 0, next = 0; i < operands.size(); ++i) {
    if (!needed[i]) continue;
    gradients[i] = found[next++];
    // The gradient rules of static nodes will ask for its shape, which is that of its operand.
    gradients[i].node().type = operands[i].node().type;
  }
  return gradients;
}

}  // namespace plait
