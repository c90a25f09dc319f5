// Reverse-mode differentiation. Tape and graph are one structure, and gradient rules call public
// ops, so this one walk serves eager code, traces and higher orders.
#include <algorithm>
#include <limits>
#include <unordered_set>

#include "autograd/recompute.hpp"
#include "core/graph.hpp"
#include "core/identity.hpp"
#include "core/variable.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// What a node's gradient is reported for: its variable, if it is a reading of one.
const Tensor& owner_of(const Tensor& x) { return x.node().source.defined() ? x.node().source : x; }

void accumulate(Tensor& total, const Tensor& more) {
  if (!total.defined()) {
    total = more;
  } else if (more.node().type.kind == Type::Kind::sequence) {
    Tensors elements = total.node().inputs;
    std::vector<std::int64_t> positions = Call(total).ints("index");
    std::ranges::copy(more.node().inputs, std::back_inserter(elements));
    std::ranges::copy(Call(more).ints("index"), std::back_inserter(positions));
    total = partial_sequence(std::move(elements), std::move(positions));
  } else {
    total = total + more;
  }
}

/// Undoes the broadcasting, promotion and transfer that `x` went through.
Tensor fitted_to(const Tensor& x, const Tensor& gradient) {
  if (x.node().type.kind == Type::Kind::sequence) return gradient;
  const Tensor summed =
      gradient.shape() == x.shape() ? gradient : sum_to_shape(gradient, x.shape());
  return astype(summed, x.dtype()).to(x.device());
}

Tensors through_definition(const Call& call, const Tensor& dy) {
  const Node& node = call.output().node();
  const auto definition = [&](const Tensors& inputs) -> Tensors {
    const Tensor twin = make_placeholder(node.type, node.device);
    twin.node().op = node.op;
    twin.node().attributes = node.attributes;
    twin.node().inputs = inputs;
    return {node.op->decompose(Call(twin))};
  };
  return gradients_through(definition, call, {dy});
}

Tensors input_gradients(const Tensor& node, const std::vector<bool>& needed, const Tensor& dy) {
  const Op& op = *node.node().op;
  const OriginScope origin(node.node().origin);
  if (!node.node().type.is_static()) fail("grad: the shape of \"{}\" is not known yet", op.name);
  if (op.gradient != nullptr) return op.gradient(Call(node, &needed), dy);
  if (op.decompose == nullptr) fail("grad: \"{}\" has no gradient", op.name);
  return through_definition(Call(node, &needed), dy);
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    if (output.size() != 1)
      fail("grad: an output of shape {} needs a gradient of that shape", to_string(output.shape()));
    return ones_like(output);
  }
  if (given.shape() != output.shape()) {
    fail("grad: the output is {}, but its gradient is {}", to_string(output.shape()),
         to_string(given.shape()));
  }
  return fitted_to(output, read(given));
}

/// Calls `report` with each gradient of a node that is wanted. No node older than `oldest` is.
void backpropagate(const Tensors& outputs, const Tensors& seeds, std::uint64_t oldest,
                   const std::function<bool(const Tensor&)>& is_wanted,
                   const std::function<void(const Tensor&, const Tensor&)>& report) {
  const auto is_dead_end = [oldest](const Node& node) {
    return !node.requires_grad || node.id < oldest;
  };
  const Tensors order = topological_order(outputs, is_dead_end);
  std::unordered_set<const Node*> useful;
  const auto is_useful = [&](const Tensor& x) { return useful.contains(&x.node()); };
  for (const Tensor& x : order) {
    if (!is_dead_end(x.node()) &&
        (is_wanted(x) || std::ranges::any_of(x.node().inputs, is_useful))) {
      useful.insert(&x.node());
    }
  }

  NodeMap<Tensor> pending;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    accumulate(pending[&outputs[i].node()],
               seed_for(outputs[i], i < seeds.size() ? seeds[i] : Tensor()));
  }
  for (auto x = order.rbegin(); x != order.rend(); ++x) {
    const auto entry = pending.extract(&x->node());
    if (entry.empty() || !is_useful(*x)) continue;
    if (is_wanted(*x)) report(*x, entry.mapped());

    const Tensors& inputs = x->node().inputs;
    std::vector<bool> needed;
    std::ranges::transform(inputs, std::back_inserter(needed), is_useful);
    if (std::ranges::count(needed, true) == 0) continue;
    const Tensors gradients = input_gradients(*x, needed, entry.mapped());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (needed[i] && gradients[i].defined())
        accumulate(pending[&inputs[i].node()], fitted_to(inputs[i], gradients[i]));
    }
  }
}

}  // namespace

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  NodeMap<Tensor> totals;
  std::uint64_t oldest = std::numeric_limits<std::uint64_t>::max();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) fail("grad: input {} does not require a gradient", i);
    totals[&inputs[i].node()] = Tensor();
    oldest = std::min(oldest, inputs[i].node().id);
  }
  Tensors roots;
  {
    const GradMode linked(true);
    std::ranges::transform(outputs, std::back_inserter(roots), read);
  }

  const GradMode mode(options.create_graph);
  const auto key_of = [&](const Tensor& x) {
    return totals.contains(&x.node()) ? &x.node() : &owner_of(x).node();
  };
  backpropagate(
      roots, options.grad_outputs, oldest,
      [&](const Tensor& x) { return totals.contains(key_of(x)); },
      [&](const Tensor& x, const Tensor& gradient) { accumulate(totals[key_of(x)], gradient); });

  Tensors gradients;
  for (const Tensor& input : inputs) {
    const Tensor& total = totals[&input.node()];
    gradients.push_back(total.defined() ? total : zeros_like(input));
  }
  return gradients;
}

void Tensor::backward(const Tensor& gradient) const {
  if (!requires_grad())
    fail("backward: the tensor was not computed from any that requires a gradient");
  const GradMode linked(true);
  const Tensor root = read(*this);
  const NoGrad no_grad;
  backpropagate(
      {root}, {gradient}, 0, [](const Tensor& x) { return x.node().source.defined(); },
      [](const Tensor& x, const Tensor& more) {
        const Tensor& variable = x.node().source;
        Tensor total = variable.grad();
        accumulate(total, more.to(variable.device()));
        variable.set_grad(total);
      });
}

}  // namespace plait
