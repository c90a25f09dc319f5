// Exports a graph directly or, if that needs sizes, by generalising from exports at sample batch
// sizes.
#include "formats/tensorflow/export/export.hpp"

#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "formats/common/batch_samples.hpp"
#include "formats/common/exporting.hpp"
#include "formats/tensorflow/export/graph_builder.hpp"
#include "formats/tensorflow/export/variables.hpp"
#include "formats/tensorflow/file.hpp"
#include "model/specs.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

/// Adds everything except the inputs to a builder.
using Write = std::function<void(GraphBuilder&, const Tensors& inputs)>;

proto::GraphDef build(const std::vector<TensorSpec>& specs, const Write& write) {
  const GradMode differentiable(true);
  const Trace recording(Trace::Mode::evaluation);
  Tensor batched;
  const auto build_for = [&](std::int64_t batch) {
    GraphBuilder builder;
    Tensors inputs;
    for (const TensorSpec& spec : sized(specs, batch, unknown_dim)) {
      const TensorSpec& stated = specs[inputs.size()];
      if (spec.is_sequence || spec.is_optional)
        fail("the input \"{}\" is not just a tensor", spec.name);
      inputs.push_back(foreign("Placeholder", {},
                               {{"dtype", spec.dtype}, {"shape", shape_value(stated.shape)}},
                               {placeholder_for(spec).node().type}));
      builder.add(spec.name, inputs.back());
      if (batch == sample_batches[0] && is_open(stated) && !batched.defined())
        batched = inputs.back();
    }
    write(builder, inputs);
    return builder;
  };

  const GraphBuilder plain = build_for(unknown_dim);
  if (plain.problems().empty()) return plain.finish();
  if (std::ranges::any_of(specs, is_open) && std::ranges::all_of(specs, only_batch_is_open)) {
    std::vector<GraphBuilder> samples;
    try {
      std::ranges::transform(sample_batches, std::back_inserter(samples), build_for);
    } catch (const Error&) {
      // The graph does not work for every batch size, although its inputs claim so.
      samples.clear();
    }
    if (!samples.empty() && samples[0].problems().empty() &&
        samples[0].open_batch(std::span(samples).subspan(1), batched))
      return samples[0].finish();
  }
  const bool may_pin = plain.lacks_sizes() && std::ranges::any_of(specs, is_open);
  fail("it uses what plait cannot write for TensorFlow:{}{}", plain.problems(),
       may_pin ? "\nPin the sizes of its inputs with the option `shapes`." : "");
}

/// The nodes that can be fetched. It leaves out those inside a branch or a loop, those that need an
/// unsupported node, and those that only compute an initial value which is not written.
Tensors outer_nodes(const Graph& graph) {
  Tensors nodes = graph.nodes();
  std::ranges::sort(nodes, {}, [](const Tensor& x) { return x.node().id; });
  std::unordered_set<const Node*> left_out;
  const auto is_left_out = [&](const Tensor& x) { return left_out.contains(&x.node()); };
  for (const Tensor& x : nodes) {
    if (is_superseded(x.node())) continue;
    if (is_op(x, loop_value_op) || is_op(x, unsupported_op) ||
        std::ranges::any_of(x.node().inputs, is_left_out) ||
        std::ranges::any_of(x.node().after, is_left_out))
      left_out.insert(&x.node());
  }
  for (const Tensor& x : nodes) {
    for (const Subgraph& part : subgraphs_of(x)) {
      for (const Tensor& member : part.nodes) left_out.insert(&member.node());
    }
  }
  Tensors unwritten;
  for (const Tensor& x : nodes) {
    if (is_superseded(x.node())) unwritten.push_back(x.node().inputs[1]);
  }
  for (const Tensor& x : topological_order(unwritten)) {
    if (!is_op(x, variable_op) && !is_superseded(x.node())) left_out.insert(&x.node());
  }
  std::erase_if(nodes, is_left_out);
  return nodes;
}

proto::GraphDef graph_def_of(const Graph& graph, const GraphSaveOptions& options) {
  Tensors roots = options.outputs.empty() ? outer_nodes(graph) : options.outputs;
  for (Tensor& x : roots) x = graph.state().admit(required_node(x, "outputs"));
  // Without its initialiser, a variable would be of no use.
  for (const Tensor& x : topological_order(roots)) {
    if (const Tensor first = find_initializer(x); first.defined())
      roots.insert(roots.end(), {x, first});
  }
  const Tensors nodes = schedule(roots, is_superseded, true);
  Tensors placeholders;
  std::vector<TensorSpec> specs;
  for (const Tensor& x : nodes) {
    if (is_op(x, placeholder_op))
      specs.push_back({name_of(placeholders.emplace_back(x)), static_shape(x), x.dtype()});
  }
  return build(pinned(specs, options.shapes), [&](GraphBuilder& builder, const Tensors& inputs) {
    LoweringOptions lowering;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      lowering.given[&placeholders[i].node()] = inputs[i];
    Variables variables(nodes, lowering.given);
    lower_nodes(roots, variables, lowering);
    for (const Tensor& x : nodes) {
      if (is_node(x) && !is_op(x, placeholder_op) && !is_sequence(x))
        builder.add(name_of(x), variables.value_of(x));
    }
  });
}

proto::GraphDef graph_def_of(const ModelDefinition& model, const SaveOptions& options) {
  if (!model.graph.updates.empty()) fail("it assigns variables, which a frozen graph cannot");
  return build(pinned(model.inputs, options.shapes), [&](GraphBuilder& builder, Tensors inputs) {
    // Weights are passed as inputs, so that nothing is folded into them and they are
    // saved unchanged.
    Dag closed = model.graph;
    const Tensors used = variables_read(model.graph);
    for (const nn::NamedTensors* list : {&model.parameters, &model.buffers}) {
      for (const auto& [name, cell] : *list) {
        if (std::ranges::none_of(used, std::bind_front(same_node, cell))) continue;
        const Tensor value = snapshot(cell).to(Device());
        builder.add(name, value);
        closed.inputs.push_back(cell);
        inputs.push_back(foreign("Identity", {value}, {}, {value.node().type}));
      }
    }
    const Tensors outputs = replay(closed, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_sequence(outputs[i]))
        fail("the output \"{}\" is not just a tensor", model.outputs[i].name);
      builder.add(model.outputs[i].name, outputs[i]);
    }
  });
}

}  // namespace

void export_graph(const Graph& graph, const std::filesystem::path& path,
                  const GraphSaveOptions& options) {
  write_graph(for_saving(path, [&] { return graph_def_of(graph, options); }), path);
}

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options) {
  write_graph(for_saving(path, [&] { return graph_def_of(model, options); }), path);
}

}  // namespace plait::tensorflow
