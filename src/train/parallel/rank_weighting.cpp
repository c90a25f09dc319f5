// A rank's gradient is weighted by its share of the examples, which is right for a mean over
// examples. Any other term of the loss needs its own weight, so the backward pass scales it by the
// ratio of the two.

#include <algorithm>

#include "core/graph/dag.hpp"
#include "ops/network/losses.hpp"
#include "ops/support.hpp"
#include "train/loss_terms.hpp"
#include "train/parallel/averager.hpp"

namespace plait::optim {
namespace {

using Averagers = std::vector<std::shared_ptr<Averager>>;

class RankWeighting final : public BackwardFilter {
 public:
  /// All of `averagers` take the share of `leader`, since they serve one batch.
  RankWeighting(std::shared_ptr<Averager> leader, const Averagers& averagers)
      : leader_(std::move(leader)) {
    for (const auto& averager : averagers) {
      const Tensor factor = averager->begin_pass(*leader_);
      if (!factor.defined()) continue;
      for (const Tensor& x : averager->parameters()) factors_[&x.node()] = factor;
    }
  }

  Tensors through(const Tensor& node, const Tensor& dy, const Rule& rule) override {
    const Tensor divisor = hand_down_divisor(node);
    const Tensor weight = weight_of_term(node, divisor);
    if (!weight.defined()) {
      const Tensor outer = std::exchange(enclosing_divisor_, divisor);
      Tensors gradients = rule(dy);
      enclosing_divisor_ = outer;
      return gradients;
    }
    const Tensor ratio = where(weight == 0, 0, weight / leader_->share()).to(dy.device());
    Tensors gradients = rule(weighted(widened(dy), ratio));
    // A mean over nothing has a gradient of NaN.
    if (gradients[0].defined()) gradients[0] = where(ratio == 0, 0, gradients[0]);
    return gradients;
  }

  Tensor into(const Tensor& variable, const Tensor& gradient) override {
    const auto found = factors_.find(&variable.node());
    return found == factors_.end() ? gradient : weighted(gradient, found->second);
  }

 private:
  /// Returns the product of everything that the loss divides this node by, and passes it on to the
  /// node's inputs.
  Tensor hand_down_divisor(const Tensor& node) {
    if (node.size() != 1) return {};
    const auto known = divisors_.find(node.node().id);
    Tensor divisor = known != divisors_.end() ? known->second : enclosing_divisor_;
    if (const Tensor own = divisor_of(node); own.defined())
      divisor = divisor.defined() ? divisor * widened(own) : widened(own);
    if (divisor.defined()) {
      for (const Tensor& input : node.node().inputs) divisors_[input.node().id] = divisor;
    }
    return divisor;
  }

  /// The weight of this rank's value of a loss term. Undefined if that is just the rank's share.
  [[nodiscard]] Tensor weight_of_term(const Tensor& node, const Tensor& divisor) const {
    if (const Tensor labels = weight_of_labels(node); labels.defined())
      return leader_->share_of(labels);
    if (reduction_of(node) != Reduction::sum) return {};
    if (divisor.defined()) return leader_->share_of(divisor);
    return sign(leader_->share());
  }

  std::shared_ptr<Averager> leader_;
  /// For the parameters whose gradients accumulate.
  NodeMap<Tensor> factors_;
  /// By the id of the node.
  std::unordered_map<std::uint64_t, Tensor> divisors_;
  /// The divisor of the composite op or the compiled call whose graph is being differentiated.
  Tensor enclosing_divisor_;
};

Tensors variables_behind(const Tensor& root) {
  Tensors variables;
  const auto is_dead_end = [](const Node& node) { return !node.requires_grad; };
  for (const Tensor& x : topological_order({root}, is_dead_end)) {
    if (x.requires_grad() && x.node().source.defined()) variables.push_back(x.node().source);
  }
  return variables;
}

}  // namespace

std::unique_ptr<BackwardFilter> make_rank_weighting(const Tensor& root) {
  const Averagers reached = averagers_of(variables_behind(root));
  const auto leader = std::ranges::find_if(reached, &Averager::weights_each_pass);
  return leader == reached.end() ? nullptr : std::make_unique<RankWeighting>(*leader, reached);
}

}  // namespace plait::optim
