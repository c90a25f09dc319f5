// Model::ir(): a graph in MLIR's generic syntax.
//
// Patterns are recognised only for static sizes. So a graph with dynamic sizes is specialised for
// two sets of sizes, and what differs between corresponding nodes ("twins") is printed as "?".
#include <fmt/format.h>

#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "core/support/mlir.hpp"
#include "core/support/names.hpp"
#include "core/tensor/convert.hpp"
#include "core/tensor/stored_weights.hpp"
#include "model/outline.hpp"
#include "model/state.hpp"

namespace plait {
namespace {

// Attributes store flags, scalars and lists alike, so these names decide how they are printed.
constexpr std::array flag_names{"absent",     "align_corners",    "antialias",
                                "causal",     "ceil_mode",        "count_include_pad",
                                "descending", "keepdims",         "recompute_scale_factor",
                                "reverse",    "zero_masked_rows", "zero_nan_rows"};
constexpr std::array list_names{"axes",   "dilation", "kernel_size", "padding", "shape",
                                "starts", "steps",    "stops",       "stride"};
/// Larger constants are printed without their elements, to keep lines readable.
constexpr std::int64_t most_shown_elements = 8;

using Twins = NodeMap<Tensor>;

std::string spell_integers(std::string_view name, const Shape& values, const Shape& others) {
  std::vector<std::string> items;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool is_steady = values.size() == others.size() && values[i] == others[i];
    items.push_back(is_steady ? fmt::to_string(values[i]) : "\"?\"");
  }
  if (values.size() != 1 || std::ranges::count(list_names, name) > 0)
    return fmt::format("[{}]", fmt::join(items, ", "));
  return std::ranges::count(flag_names, name) > 0 ? mlir::number(values[0], DType::bool_)
                                                  : items[0];
}

/// Empty for an attribute that has its default value, or that cannot be printed.
std::string spell(const Attribute& attribute, const Attribute& twin) {
  const auto spell_one = []<class T>(const T& item) {
    if constexpr (std::is_same_v<T, double>) {
      // Only a typed literal can be infinite.
      return mlir::number(item, DType::float32) + " : f32";
    } else {
      return mlir::quoted(item);
    }
  };
  const auto spell_any = [&]<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, Shape>) {
      return value.empty() ? "" : spell_integers(attribute.name, value, std::get<T>(twin.value));
    } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, std::string>) {
      return spell_one(value);
    } else if constexpr (std::is_same_v<T, Pending>) {
      return fmt::format("\"operand {}\"", value.input);
    } else if constexpr (requires { value.begin(); }) {
      return fmt::format("[{}]", join_strings(value, spell_one));
    } else {
      return "";
    }
  };
  return std::visit(spell_any, attribute.value);
}

/// The elements of a small constant. Empty for any other.
std::string spell_elements(const Tensor& x) {
  if (is_narrow(x.dtype()) || x.size() == 0) return "";
  if (const std::optional<Scalar> number = uniform_value(x))
    return mlir::number(*number, x.dtype());
  if (x.size() > most_shown_elements) return "";
  std::vector<std::string> items;
  with_wide_type(x.dtype(), [&]<class T>(T) {
    for (const T number : x.to_vector<T>()) items.push_back(mlir::number(number, x.dtype()));
  });
  return fmt::format("[{}]", fmt::join(items, ", "));
}

class Printer {
 public:
  explicit Printer(const ModelDefinition& model, Twins twins = {})
      : model_(model), twins_(std::move(twins)) {
    for (const auto& [name, cell] : model.parameters)
      variables_.try_emplace(&cell.node(), "parameter", name);
    for (const auto& [name, cell] : model.buffers)
      variables_.try_emplace(&cell.node(), "buffer", name);
  }

  std::string module(const Dag& graph) {
    return mlir::open_main(types_of(graph.inputs), types_of(graph.outputs),
                           name_attributes("plait.name", model_)) +
           region(graph, "func.return", "  ") + std::string(mlir::close_main);
  }

  std::string region(const Dag& graph, std::string_view terminator, const std::string& indent) {
    Names names;
    std::vector<std::string> arguments;
    for (const Tensor& x : graph.inputs) {
      const std::string& name = names[&x.node()] = fmt::format("%arg{}", argument_count_++);
      arguments.push_back(fmt::format("{}: {}", name, type_of(x)));
    }
    std::string text = fmt::format("{{\n{}^bb0({}):\n", indent, fmt::join(arguments, ", "));
    const auto add = [&](const std::string& line) { text += indent + "  " + line + '\n'; };
    const auto is_leaf = [&](const Node& node) { return node.has_data() || names.contains(&node); };
    const auto define = [&](const Tensor& x) {
      if (names.contains(&x.node())) return;
      const std::string& name = names[&x.node()] = fmt::format("%{}", value_count_++);
      add(lines[&x.node()] = fmt::format("{} = {}", name, operation(x, names, indent + "  ")));
    };
    // Weights and constants are printed just before their first use.
    for (const Tensor& x : topological_order(graph.roots(), is_leaf)) {
      if (is_leaf(x.node()) || x.node().op == nullptr) continue;
      std::ranges::for_each(x.node().inputs, define);
      define(x);
    }
    std::ranges::for_each(graph.roots(), define);
    for (const auto& [variable, value] : graph.updates) {
      if (!value.defined()) continue;
      add(fmt::format("\"plait.assign\"({}) {{name = {}}} : ({}) -> ()", names.at(&value.node()),
                      mlir::quoted(variable_of(variable).second), type_of(value)));
    }
    add(fmt::format("\"{}\"({}) : ({}) -> ()", terminator, operands_of(graph.outputs, names),
                    types_of(graph.outputs)));
    return text + indent + '}';
  }

  NodeMap<std::string> lines;

 private:
  using Names = NodeMap<std::string>;
  /// A variable's role and name.
  using Role = std::pair<std::string_view, std::string>;

  std::string operation(const Tensor& x, const Names& names, const std::string& indent) {
    const Node& node = x.node();
    if (node.has_data()) return constant(x);
    if (reads_stored(node)) return fmt::format("\"plait.constant\"() : () -> {}", type_of(x));
    if (node.op == nullptr) {
      const auto [role, name] = variable_of(node.source);
      return fmt::format("\"plait.{}\"() {{name = {}}} : () -> {}", role, mlir::quoted(name),
                         type_of(x));
    }
    const Label label = label_of(x);
    const Label twin = label_of(twin_of(x));
    std::vector<std::string> regions;
    std::vector<std::string> settings;
    for (std::size_t i = 0; i < label.attributes.size(); ++i) {
      const Attribute& attribute = label.attributes[i];
      if (const auto* body = std::get_if<std::shared_ptr<const Dag>>(&attribute.value)) {
        regions.push_back(region(**body, "plait.yield", indent));
      } else if (const std::string value = spell(attribute, twin.attributes[i]); !value.empty()) {
        // A leading dot marks an attribute that an importer added.
        const char* prefix = attribute.name.starts_with('.') ? "source" : "";
        settings.push_back(fmt::format("{}{} = {}", prefix, attribute.name, value));
      }
    }
    return fmt::format("\"plait.{}\"({}){}{} : ({}) -> {}{}", label.op,
                       operands_of(node.inputs, names),
                       regions.empty() ? "" : fmt::format(" ({})", fmt::join(regions, ", ")),
                       settings.empty() ? "" : fmt::format(" {{{}}}", fmt::join(settings, ", ")),
                       types_of(node.inputs), type_of(x),
                       node.origin ? fmt::format(" loc({})", mlir::quoted(node.origin->name)) : "");
  }

  std::string constant(const Tensor& x) const {
    const std::string elements = spell_elements(x);
    if (elements.empty() || elements != spell_elements(twin_of(x)))
      return fmt::format("\"plait.constant\"() : () -> {}", type_of(x));
    const Type flat{x.dtype(), elements.starts_with('[') ? Shape{x.size()} : Shape()};
    return fmt::format("\"plait.constant\"() {{value = dense<{}> : {}}} : () -> {}", elements,
                       mlir::type_of(flat), type_of(x));
  }

  Role variable_of(const Tensor& cell) const {
    const auto found = variables_.find(&cell.node());
    return found != variables_.end() ? found->second : Role("variable", "");
  }

  const Tensor& twin_of(const Tensor& x) const {
    return twins_.empty() ? x : twins_.at(&x.node());  // NOLINT(*-return-const-ref-from-parameter)
  }

  std::string type_of(const Tensor& x) const {
    Type type = x.node().type;
    std::ranges::transform(type.shape, twin_of(x).node().type.shape, type.shape.begin(),
                           [](std::int64_t a, std::int64_t b) { return a == b ? a : unknown_dim; });
    return mlir::type_of(type);
  }

  std::string types_of(const Tensors& values) const {
    return join_strings(values, [this](const Tensor& x) { return type_of(x); });
  }

  static std::string operands_of(const Tensors& values, const Names& names) {
    return join_strings(values, [&](const Tensor& x) { return names.at(&x.node()); });
  }

  const ModelDefinition& model_;
  Twins twins_;
  NodeMap<Role> variables_;
  std::size_t argument_count_ = 0;
  std::size_t value_count_ = 0;
};

/// Maps each node of `a` to its twin in `b`. Empty unless the graphs differ only in sizes.
std::optional<Twins> twins_of(const Dag& a, const Dag& b) {
  const auto nodes_of = [](const Dag& graph) {
    Tensors roots = graph.roots();
    std::ranges::copy(graph.inputs, std::back_inserter(roots));
    return topological_order(roots);
  };
  Twins twins;
  const auto are_twins = [&](const Tensor& x, const Tensor& y) {
    twins.emplace(&x.node(), y);
    return x.node().op == y.node().op && x.ndim() == y.ndim() &&
           x.node().attributes.size() == y.node().attributes.size();
  };
  if (!std::ranges::equal(nodes_of(a), nodes_of(b), are_twins)) return std::nullopt;
  return twins;
}

}  // namespace

std::string name_attributes(std::string_view key, const ModelDefinition& model) {
  const auto entry = [&](const TensorSpec& spec) {
    return fmt::format("{{{} = {}}}", key, mlir::quoted(spec.name));
  };
  return fmt::format("arg_attrs = [{}], res_attrs = [{}]", join_strings(model.inputs, entry),
                     join_strings(model.outputs, entry));
}

NodeMap<std::string> lines_of(const Dag& graph, const ModelDefinition& model) {
  Printer printer(model);
  printer.region(graph, "func.return", "");
  return std::move(printer.lines);
}

std::string Model::ir(const ShapeMap& shapes) const {
  const ModelDefinition& model = state_->definition;
  const std::vector<TensorSpec> inputs = pinned(model.inputs, shapes);
  if (const std::optional<Dag> graph = settled_graph(model, inputs))
    return Printer(model).module(join_layers(*graph));

  for (const auto [shorter, longer] : trial_lengths) {
    try {
      const std::optional<Dag> first = settled_graph(model, sized(inputs, 2, shorter));
      const std::optional<Dag> second = settled_graph(model, sized(inputs, 3, longer));
      if (!first || !second) break;
      const Dag graph = join_layers(*first);
      if (std::optional<Twins> twins = twins_of(graph, join_layers(*second)))
        return Printer(model, std::move(*twins)).module(graph);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the model does not take these sizes.
    }
  }
  return Printer(model).module(replayed(model.graph, inputs));
}

}  // namespace plait
