#include "formats/tosa/export.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/passes.hpp"
#include "core/support/mlir.hpp"
#include "core/support/names.hpp"
#include "core/tensor/variable.hpp"
#include "formats/common/exporting.hpp"
#include "formats/tosa/rules.hpp"
#include "model/outline.hpp"
#include "model/specs.hpp"

namespace plait::tosa {
namespace {

std::vector<TensorSpec> fixed_inputs(const ModelDefinition& model, const ShapeMap& pins) {
  std::vector<TensorSpec> inputs = sized(pinned(model.inputs, pins), 1, unknown_dim);
  for (const TensorSpec& spec : inputs) {
    if (spec.is_sequence || spec.is_optional)
      fail("the input \"{}\" is not just a tensor, and TOSA has nothing else", spec.name);
    if (spec.shape && element_count(*spec.shape) != unknown_dim) continue;
    fail(
        "the input \"{}\" has unknown sizes, which TOSA cannot hold. Pin them with the option "
        "`shapes`.",
        spec.name);
  }
  return inputs;
}

/// The graph with each constant-foldable node computed, as a constant on the CPU.
Dag with_weights(const Dag& graph) {
  Dag opened = graph;
  Tensors inputs;
  for (const Tensor& x : graph.inputs) inputs.push_back(make_placeholder(x.node().type));
  Dag result{inputs, {}};
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    if (!node.is_reading() && !node.has_data()) continue;
    opened.inputs.push_back(x);
    inputs.push_back((node.has_data() ? x : snapshot(node.source)).to(Device()));
  }
  result.outputs = replay(opened, inputs);
  return result;
}

/// Replaces ops by their definitions until nothing changes, since a definition may use ops that
/// need one too.
Dag legalized(Dag graph) {
  for (bool changes = true; std::exchange(changes, false);) {
    graph = with_weights(simplify(graph));
    graph = rewrite(graph, [&](const Tensor& x, const Tensor& /*original*/) {
      Tensor definition = definition_of(Call(x));
      changes |= definition.defined();
      return definition;
    });
  }
  return graph;
}

void require_rules(const Dag& graph) {
  std::map<std::string, std::string> unsupported;
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    const std::string place = node.origin ? fmt::format(", in \"{}\"", node.origin->name) : "";
    if (is_narrow(x.dtype())) {
      unsupported.emplace(fmt::format("computing in {}", to_string(x.dtype())), place);
    } else if (!node.has_data() && node.op != nullptr) {
      if (rule_for(*node.op) == nullptr) unsupported.emplace(node.op->name, place);
      if (x.dtype() == DType::uint32 && node.op->name == "trunc_divide")
        unsupported.emplace("division of uint32", place);
    }
  }
  if (unsupported.empty()) return;
  std::string message = "it uses what plait cannot write as TOSA:";
  for (const auto& [feature, place] : unsupported)
    message += fmt::format("\n  {}{}", feature, place);
  throw Error(message);
}

Dag graph_of(const ModelDefinition& model, const ShapeMap& pins) {
  const std::optional<Dag> settled = settled_graph(model, fixed_inputs(model, pins));
  if (!settled)
    fail(
        "a shape, a branch or a loop of it depends on the elements of a tensor, and TOSA's are "
        "fixed");
  if (!settled->updates.empty()) fail("it assigns variables, which TOSA would not keep");
  if (!settled->effects.empty()) fail("it draws random numbers, which TOSA cannot");
  const auto is_empty = [](const Tensor& x) { return x.size() == 0; };
  if (std::ranges::any_of(settled->inputs, is_empty) ||
      std::ranges::any_of(settled->outputs, is_empty))
    fail("an input or an output has no elements, and TOSA has no such tensors");

  FixedNodes fixed(*settled, true);
  Assumptions assumptions;
  Dag graph = join_layers(legalized(
      fold_scales(simplify(sink_permutes(*settled)), fixed, assumptions, DType::float32)));
  require_rules(graph);
  require_narrow_constants(graph);
  return graph;
}

std::string interface_types(const Tensors& values) {
  return join_strings(values, [](const Tensor& x) {
    return mlir::type_of({interface_dtype(x.dtype()), x.shape()});
  });
}

std::string opening_of(const Dag& graph, const ModelDefinition& model) {
  std::vector<std::string> arguments;
  for (const Tensor& x : graph.inputs)
    arguments.push_back(fmt::format("%arg{}: {}", arguments.size(), interface_types({x})));
  return mlir::open_main(interface_types(graph.inputs), interface_types(graph.outputs),
                         name_attributes("iree.abi.name", model)) +
         fmt::format("{{\n  ^bb0({}):\n", fmt::join(arguments, ", "));
}

void write_module(const Dag& graph, const ModelDefinition& model, OutputFile& file) {
  file.write(as_bytes(opening_of(graph, model)));
  Function f(file);
  NodeMap<TosaValue> values;
  for (const Tensor& x : graph.inputs) {
    const Order order = row_major(x.ndim());
    const TosaValue argument{x.shape(),
                             interface_dtype(x.dtype()),
                             {order.begin(), order.end()},
                             fmt::format("%arg{}", values.size()),
                             x.shape()};
    const TosaValue wide = f.cast(argument, working_dtype(x.dtype()));
    values[&x.node()] = is_unsigned(x.dtype()) ? f.wrap(wide, x.dtype()) : wide;
  }
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    if (node.has_data()) {
      values[&node] = constant(x);
    } else if (node.op != nullptr) {
      Values inputs;
      for (const Tensor& input : node.inputs) inputs.push_back(values.at(&input.node()));
      const OriginScope origin(node.origin);
      values[&node] = rule_for(*node.op)(f, Call(x), inputs);
    }
  }
  std::vector<std::string> results;
  for (const Tensor& y : graph.outputs)
    results.push_back(f.operand(f.cast(values.at(&y.node()), interface_dtype(y.dtype()))).name);
  file.write(
      as_bytes(fmt::format("    \"func.return\"({}) : ({}) -> ()\n  }}{}", fmt::join(results, ", "),
                           interface_types(graph.outputs), mlir::close_main)));
}

}  // namespace

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options) {
  const Dag graph = for_saving(path, [&] { return graph_of(model, options.shapes); });
  OutputFile file(path);
  for_saving(path, [&] { write_module(graph, model, file); });
  file.commit();
}

}  // namespace plait::tosa
