#include "quantizer/judge.hpp"

#include <cmath>

#include "core/tensor/sequence.hpp"
#include "ops/support.hpp"

namespace plait::quantizer {
namespace {

/// The floats that the outputs are, or that they are picked from. Labels, and what a threshold or
/// non-maximum suppression keeps, jump when a score changes slightly, so they measure nothing.
Dag scores_of(const Dag& graph) {
  FixedNodes fixed(graph, true);
  NodeMap<bool> is_picked;
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    const auto follows_a_pick = [&](const Tensor& y) { return is_picked.at(&y.node()); };
    is_picked[&node] = node.is_recorded() &&
                       (node.op->on_host || std::ranges::any_of(node.inputs, follows_a_pick));
  }
  const auto is_score = [&](const Node& node) {
    return is_floating(node.type.dtype) && node.type.kind == Type::Kind::tensor &&
           !is_picked.at(&node);
  };
  Dag scores{graph.inputs, {}};
  for (const Tensor& output : graph.outputs) {
    if (is_score(output.node())) scores.outputs.push_back(output);
  }
  if (!scores.outputs.empty()) return scores;
  // A depth-first walk finds them in the same order in the float graph and in a quantised one.
  std::unordered_set<const Node*> seen;
  for (Tensors waiting = graph.outputs; !waiting.empty();) {
    const Tensor x = waiting.back();
    waiting.pop_back();
    if (fixed.contains(x) || !seen.insert(&x.node()).second) continue;
    if (is_score(x.node())) {
      scores.outputs.push_back(x);
    } else {
      std::ranges::copy(x.node().inputs, std::back_inserter(waiting));
    }
  }
  return scores;
}

}  // namespace

Batches sample_of(const Batches& batches) {
  constexpr std::int64_t enough_samples = 16;
  const Tensors& first = batches.front();
  const bool has_rows =
      !first.empty() && !is_sequence(first[0]) && first[0].ndim() > 0 && first[0].shape(0) > 0;
  const auto count = std::min<std::size_t>(
      ceil_div(enough_samples, has_rows ? first[0].shape(0) : 1), batches.size());
  Batches sample;
  for (std::size_t i = 0; i < count; ++i) sample.push_back(batches[i * batches.size() / count]);
  return sample;
}

Judge::Judge(const Dag& graph, Calibrator& calibrator, const Batches& batches)
    : reference_(scores_of(graph)),
      calibrator_(calibrator),
      all_{batches},
      sample_{sample_of(batches)} {}

double Judge::error_on(Cases& cases, const Dag& graph, std::string_view task) {
  if (cases.expected.empty()) {
    calibrator_.run(
        {}, reference_, cases.inputs,
        [&](std::size_t /*batch*/, const Tensors& outputs) { cases.expected.push_back(outputs); });
  }
  std::vector<double> differences(reference_.outputs.size());
  std::vector<double> sizes(differences.size());
  calibrator_.run(
      task, scores_of(graph), cases.inputs, [&](std::size_t batch, const Tensors& outputs) {
        for (std::size_t i = 0; i < std::min(outputs.size(), sizes.size()); ++i) {
          const Tensor expected = astype(cases.expected[batch][i], DType::float64);
          if (outputs[i].shape() != expected.shape()) continue;
          // A mask may make some outputs infinite.
          const Tensor is_finite = isfinite(expected);
          differences[i] += sum(where(is_finite, square(outputs[i] - expected), 0)).item<double>();
          sizes[i] += sum(where(is_finite, square(expected), 0)).item<double>();
        }
      });
  double worst = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (std::isnan(differences[i])) return HUGE_VAL;
    if (differences[i] > 0) worst = std::max(worst, std::sqrt(differences[i] / sizes[i]));
  }
  return worst;
}

}  // namespace plait::quantizer
