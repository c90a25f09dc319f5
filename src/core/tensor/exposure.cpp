// A value at hand waits for no other node, so its list `after` is free to hold a trial's token.
#include "core/tensor/exposure.hpp"

#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Enough for a first step that accumulates over several batches.
constexpr int trial_calls = 16;

bool is_on_trial(const Tensor& x) { return x.node().has_data() && !x.node().after.empty(); }

}  // namespace

bool wants_tape(const Tensor& x) {
  const Node& owner = x.node().source.defined() ? x.node().source.node() : x.node();
  return x.requires_grad() &&
         (owner.cell != nullptr ? owner.cell->is_exposed.load() : !is_on_trial(x));
}

TrialTape::TrialTape() : token_(variable_over(scalar_tensor(false, DType::bool_))) {}

Tensors TrialTape::run(const Tensors& operands, const std::function<Tensors()>& call) {
  if (!is_grad_enabled() || std::ranges::any_of(operands, wants_tape)) return call();
  const bool could_tape = std::ranges::any_of(operands, &Tensor::requires_grad);
  if (could_tape && calls_ < trial_calls) {
    ++calls_;
    Tensors results = call();
    for (const Tensor& y : tensors_in(results)) {
      if (y.node().has_data() && y.node().op != nullptr && !is_on_trial(y))
        y.node().after = {token_};
    }
    return results;
  }
  if (could_tape) hide(token_);
  const NoGrad no_grad;
  return call();
}

bool extends_tape(const Tensor& x) {
  return x.requires_grad() && (!is_on_trial(x) || x.node().after[0].node().cell->is_exposed);
}

void inherit_trial(Node& taped) {
  const auto is_certain = [](const Tensor& x) { return x.requires_grad() && !is_on_trial(x); };
  if (std::ranges::any_of(taped.inputs, is_certain)) return;
  taped.after = std::ranges::find_if(taped.inputs, extends_tape)->node().after;
}

}  // namespace plait
