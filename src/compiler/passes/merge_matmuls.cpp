// A transformer's query, key and value are three matmuls of one input. At small sizes, one matmul
// that is three times as wide takes a GPU hardly longer than each of them.
#include <map>

#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// input · weight + bias, where the weight matrix and the optional bias are constant-foldable.
struct Projection {
  Tensor input;
  Tensor weight;
  Tensor bias{};
};

struct Family {
  std::vector<Projection> members;
  /// Each member's slice of the merged matmul, once that has been made.
  Tensors slices;
};

class Merger {
 public:
  Merger(const Dag& graph, FixedNodes& fixed) : uses_(count_uses(graph)), fixed_(fixed) {
    // Only results that feed a view are merged, since other users might become an epilogue.
    for (const Tensor& x : topological_order(graph.roots())) {
      if (!x.node().is_recorded() || x.node().op->view == nullptr) continue;
      const std::optional<Projection> projection = as_projection(input_of(x, 0));
      if (!projection) continue;
      Family& family = families_[{&projection->input.node(), projection->bias.defined()}];
      places_[&input_of(x, 0).node()] = {&family, family.members.size()};
      family.members.push_back(*projection);
    }
  }

  Tensor replace(const Tensor& x, const Tensor& original) {
    const auto place = places_.find(&original.node());
    if (place == places_.end()) return {};
    const auto [family, index] = place->second;
    if (family->members.size() == 1) return {};
    if (family->slices.empty()) {
      const Tensor& product = is_op(x, matmul_op) ? x : input_of(x, 0);
      family->slices = project_together(input_of(product, 0), family->members);
    }
    return family->slices[index];
  }

 private:
  /// fold_scales() has left each bias as the second operand of its sum.
  std::optional<Projection> as_projection(const Tensor& x) {
    const bool biased = is_op(x, add_op);
    const Tensor& product = biased ? input_of(x, 0) : x;
    if (!is_op(product, matmul_op) || fixed_.contains(product) || x.size() == 0 ||
        x.shape() != product.shape() || uses_.at(&x.node()) > 1 || uses_.at(&product.node()) > 1) {
      return std::nullopt;
    }
    const Tensor& weight = input_of(product, 1);
    if (weight.ndim() != 2 || !fixed_.contains(weight)) return std::nullopt;
    if (!biased) return Projection{input_of(product, 0), weight};
    const Tensor& bias = input_of(x, 1);
    if (!fixed_.contains(bias) || bias.dtype() != x.dtype() || bias.shape() != Shape{x.shape(-1)})
      return std::nullopt;
    return Projection{input_of(product, 0), weight, bias};
  }

  static Tensors project_together(const Tensor& input, const std::vector<Projection>& members) {
    Tensors weights;
    Tensors biases;
    Shape widths;
    for (const Projection& member : members) {
      weights.push_back(member.weight);
      biases.push_back(member.bias);
      widths.push_back(member.weight.shape(1));
    }
    const Tensor product = matmul(input, concat(weights, 1));
    return split(biases[0].defined() ? product + concat(biases) : product, widths, -1);
  }

  NodeMap<int> uses_;
  FixedNodes& fixed_;
  /// Keyed by input, and by whether the projections have a bias.
  std::map<std::pair<const Node*, bool>, Family> families_;
  NodeMap<std::pair<Family*, std::size_t>> places_;
};

}  // namespace

Dag merge_matmuls(const Dag& graph, FixedNodes& fixed) {
  Merger merger(graph, fixed);
  return rewrite(graph, std::bind_front(&Merger::replace, &merger));
}

}  // namespace plait
