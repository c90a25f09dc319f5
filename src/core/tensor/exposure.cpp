#include "core/tensor/exposure.hpp"

#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Enough for a first step that accumulates over several batches.
constexpr int trial_calls = 16;

/// Whether x requires a gradient for any reason other than hidden weights.
bool wants_tape(const Tensor& x) {
  const Node& owner = x.node().source.defined() ? x.node().source.node() : x.node();
  return x.requires_grad() &&
         (owner.cell != nullptr ? owner.cell->is_exposed.load() : !owner.trial);
}

}  // namespace

Tensors TrialTape::run(const Tensors& inputs, const Tensors& weights,
                       const std::function<Tensors()>& call) {
  const auto any_operand = [&](const auto& test) {
    return std::ranges::any_of(inputs, test) || std::ranges::any_of(weights, test);
  };
  if (!is_grad_enabled() || any_operand(wants_tape) || !any_operand(&Tensor::requires_grad))
    return call();

  const bool tapes = calls_ < trial_calls;
  if (tapes) {
    ++calls_;
  } else {
    std::call_once(ending_, [&] {
      for (const Tensor& weight : weights) trial_->weights.push_back(weight.node().id);
      trial_->is_over = true;
    });
  }
  const std::uint64_t first_new_id = Node().id;
  const GradMode mode(tapes);
  Tensors results = call();
  for (const Tensor& y : tensors_in(results)) {
    Node& node = y.node();
    const bool depends_on_weights = tapes ? node.op != nullptr : is_floating(y.dtype());
    if (node.id > first_new_id && node.has_data() && depends_on_weights && !node.trial)
      node.trial = trial_;
  }
  return results;
}

void inherit_trial(Node& result) {
  for (const Tensor& x : result.inputs) {
    if (result.requires_grad && !extends_tape(x)) continue;
    if (x.node().trial) {
      result.trial = x.node().trial;
    } else if (result.requires_grad) {
      result.trial = nullptr;
      return;
    }
  }
}

}  // namespace plait
