#include "formats/onnx/export/trials.hpp"

#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "model/specs.hpp"

namespace plait::onnx {
namespace {

/// The sizes to try for all dynamic axes, until the graph accepts one.
constexpr std::array<std::int64_t, 4> trial_sizes{32, 224, 3, 1};

/// The graph replayed with `size` for each dynamic size of its inputs. Empty if it rejects that
/// size.
std::optional<Dag> at_size(const Dag& graph, std::vector<TensorSpec> inputs,
                           std::int64_t size) try {
  for (TensorSpec& spec : inputs) {
    if (spec.shape) std::ranges::replace(*spec.shape, unknown_dim, size);
  }
  return replayed(graph, inputs);
} catch (const Error&) {
  return std::nullopt;
}

/// The same graph, with every node as an output.
Dag laid_open(const Dag& graph) { return {graph.inputs, topological_order(graph.roots())}; }

/// Whether the ranks of a node's inputs determine its own rank.
bool has_steady_rank(const plait::Node& node) {
  if (node.op == &item_op) return has_steady_rank(node.inputs.front().node());
  const bool squeezes_all = node.op->name == "squeeze" && node.attributes.empty();
  return std::ranges::all_of(node.inputs, is_ranked) && !squeezes_all && node.op->name != "if";
}

/// `trial` has an output for each of `nodes`.
Dag with_ranks_of(const Dag& trial, const Tensors& nodes, Dag graph) {
  const Trace recording(Trace::Mode::deferred);
  NodeMap<Tensor> renewed;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const plait::Node& old = nodes[i].node();
    Tensor& x = renewed[&old] = nodes[i];
    if (old.has_data() || old.op == nullptr) continue;
    Tensors inputs;
    for (const Tensor& input : old.inputs) inputs.push_back(renewed.at(&input.node()));
    x = reapply(nodes[i], inputs);
    if (is_ranked(x) || !is_ranked(trial.outputs[i]) || !has_steady_rank(x.node())) continue;
    x.node().type = {x.dtype(), Shape(trial.outputs[i].ndim(), unknown_dim)};
  }
  for (Tensor& output : graph.outputs) output = renewed.at(&output.node());
  return graph;
}

/// The rank and the sizes of each output, in one list.
Shape all_sizes(const Dag& graph) {
  Shape sizes;
  for (const Tensor& x : graph.outputs) {
    const Shape& shape = x.node().type.shape;
    sizes.push_back(std::ssize(shape));
    sizes.insert(sizes.end(), shape.begin(), shape.end());
  }
  return sizes;
}

/// A batch of one reveals slices and squeezes that only affect small batches.
bool is_linear_in_batch(const ModelDefinition& model) {
  const Dag nodes = laid_open(model.graph);
  std::vector<std::pair<std::int64_t, Shape>> seen;
  for (const std::int64_t batch : {sample_batches[0], sample_batches[1], std::int64_t{1}}) {
    const std::optional<Dag> trial = at_size(nodes, model.inputs, batch);
    if (!trial) return batch == 1;
    seen.emplace_back(batch, all_sizes(*trial));
    if (seen.back().second.size() != seen.front().second.size()) return false;
  }
  for (std::size_t i = 0; i < seen[0].second.size(); ++i) {
    const auto rise = [&](int k) { return seen[k].second[i] - seen[0].second[i]; };
    const auto run = [&](int k) { return seen[k].first - seen[0].first; };
    if (rise(1) * run(2) != rise(2) * run(1)) return false;
  }
  return true;
}

}  // namespace

Dag with_ranks(const ModelDefinition& model) {
  const Dag nodes = laid_open(model.graph);
  if (std::ranges::all_of(nodes.outputs, is_ranked)) return model.graph;
  for (const std::int64_t size : trial_sizes) {
    if (const std::optional<Dag> trial = at_size(nodes, model.inputs, size)) {
      return with_ranks_of(*trial, nodes.outputs, model.graph);
    }
  }
  return model.graph;
}

std::vector<Dag> batch_samples(const ModelDefinition& model) {
  if (std::ranges::none_of(model.inputs, is_open) ||
      !std::ranges::all_of(model.inputs, only_batch_is_open) || !is_linear_in_batch(model)) {
    return {};
  }
  std::vector<Dag> samples;
  for (const std::int64_t batch : sample_batches) {
    std::optional<Dag> sample = at_size(model.graph, model.inputs, batch);
    if (!sample) return {};
    samples.push_back(std::move(*sample));
  }
  return samples;
}

std::optional<std::size_t> trial_rank(const ModelDefinition& model, std::size_t output) {
  for (const std::int64_t size : trial_sizes) {
    const std::optional<Dag> trial = at_size(model.graph, model.inputs, size);
    if (trial && is_ranked(trial->outputs[output])) return trial->outputs[output].ndim();
  }
  return std::nullopt;
}

}  // namespace plait::onnx
