// Chooses how to export a model's dynamic sizes. Ranks and sizes that the graph does not state are
// learnt by replaying it with trial sizes.
#include "formats/onnx/export/export.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "core/tensor/sequence.hpp"
#include "formats/common/batch_samples.hpp"
#include "formats/common/exporting.hpp"
#include "formats/onnx/export/rules.hpp"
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
Dag with_all_outputs(const Dag& graph) { return {graph.inputs, topological_order(graph.roots())}; }

/// Whether the ranks of a node's inputs determine its own rank.
bool has_fixed_rank(const plait::Node& node) {
  if (node.op == &item_op) return has_fixed_rank(node.inputs.front().node());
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
    if (is_ranked(x) || !is_ranked(trial.outputs[i]) || !has_fixed_rank(x.node())) continue;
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
  const Dag nodes = with_all_outputs(model.graph);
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

/// The graph, with the ranks filled in that are unknown because a shape was given as a tensor.
Dag with_ranks(const ModelDefinition& model) {
  const Dag nodes = with_all_outputs(model.graph);
  if (std::ranges::all_of(nodes.outputs, is_ranked)) return model.graph;
  for (const std::int64_t size : trial_sizes) {
    if (const std::optional<Dag> trial = at_size(nodes, model.inputs, size)) {
      return with_ranks_of(*trial, nodes.outputs, model.graph);
    }
  }
  return model.graph;
}

/// The graph replayed at each of sample_batches. Empty unless only axis 0 of the inputs is dynamic,
/// and every size in the graph is a linear function of that batch size.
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

/// The rank of an output at the first trial size that determines it.
std::optional<std::size_t> trial_rank(const ModelDefinition& model, std::size_t output) {
  for (const std::int64_t size : trial_sizes) {
    const std::optional<Dag> trial = at_size(model.graph, model.inputs, size);
    if (trial && is_ranked(trial->outputs[output])) return trial->outputs[output].ndim();
  }
  return std::nullopt;
}

/// Exports the model from its replays at the sample batch sizes. All its dynamic sizes are then
/// treated as one batch size.
std::optional<GraphBuilder> from_samples(const ModelDefinition& model,
                                         const std::vector<Dag>& samples) {
  std::vector<GraphBuilder> builders;
  for (const Dag& sample : samples) {
    Translator translator(model, sample);
    if (!translator.problems().empty()) return std::nullopt;
    builders.push_back(std::move(translator.builder));
  }
  const UntracedScope on_constants;
  return open_batch(builders, std::ranges::find_if(model.inputs, is_open) - model.inputs.begin());
}

/// Gives output `i` the sizes on which the samples agree, and marks the axes that equal the batch
/// size.
void describe_by_samples(Port& port, std::size_t i, const std::vector<Dag>& samples,
                         bool has_one_batch) {
  const Type& first = samples.front().outputs[i].node().type;
  const auto is_like_first = [&](const Dag& sample) {
    const Type& type = sample.outputs[i].node().type;
    return type.ranked && type.shape.size() == first.shape.size();
  };
  if (!std::ranges::all_of(samples, is_like_first)) return;
  Shape& shape = port.spec.shape.emplace(first.shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto size = [&](const Dag& sample) { return sample.outputs[i].shape(axis); };
    if (std::ranges::count(samples, shape[axis], size) == std::ssize(samples)) continue;
    shape[axis] = unknown_dim;
    if (has_one_batch && std::ranges::equal(samples, sample_batches, {}, size)) {
      port.batch_axes.push_back(axis);
    }
  }
}

/// ONNX requires the rank of each output. The shape that the model's source file declared is often
/// stale.
void describe_output(Port& port, std::size_t i, const ModelDefinition& model) {
  const Type& type = model.graph.outputs[i].node().type;
  std::optional<Shape>& shape = port.spec.shape;
  if (type.is_static()) {
    shape = type.shape;
  } else if (const auto rank = type.ranked ? type.shape.size() : trial_rank(model, i);
             rank && (!shape || shape->size() != rank)) {
    shape = type.ranked ? type.shape : Shape(*rank, unknown_dim);
  }
}

GraphBuilder build_graph(const ModelDefinition& model) {
  const Trace recording(Trace::Mode::deferred);
  Translator translator(model, model.graph);
  const std::vector<std::string> problems = translator.problems();
  const std::vector<Dag> samples = batch_samples(model);
  std::optional<GraphBuilder> builder;
  if (problems.empty()) {
    builder = std::move(translator.builder);
  } else if (!samples.empty()) {
    builder = from_samples(model, samples);
  }
  if (!builder) {
    fail("it uses what plait cannot write as ONNX:\n  {}{}", fmt::join(problems, "\n  "),
         translator.lacks_sizes() ? "\nPin the sizes of its inputs with the option `shapes`." : "");
  }

  const bool has_one_batch = !problems.empty() || std::ranges::count_if(model.inputs, is_open) == 1;
  for (Port& input : builder->inputs) input.batch_axes = has_one_batch ? Integers{0} : Integers();
  for (std::size_t i = 0; i < builder->outputs.size(); ++i) {
    describe_output(builder->outputs[i], i, model);
    if (!samples.empty()) describe_by_samples(builder->outputs[i], i, samples, has_one_batch);
  }
  return std::move(*builder);
}

}  // namespace

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options, std::size_t most_inline_bytes) {
  const GraphBuilder builder = for_saving(path, [&] {
    ModelDefinition source = model;
    source.inputs = pinned(model.inputs, options.shapes);
    if (!options.shapes.empty()) source.graph = replayed(model.graph, source.inputs);
    if (trains_by_another_graph(model))
      source.unsupported_in_training.emplace_back(
          "steps that only training takes, which ONNX cannot hold");
    source.graph = with_ranks(source);
    GraphBuilder graph = build_graph(source);
    graph.store_transposes();
    return graph;
  });
  write_file(builder, model.metadata, path, most_inline_bytes);
}

}  // namespace plait::onnx
