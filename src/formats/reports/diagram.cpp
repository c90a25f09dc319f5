// Builds the Diagram of a Graph or of a Model.
#include "formats/reports/diagram.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/support/names.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "model/outline.hpp"
#include "model/specs.hpp"
#include "plait/manipulation.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"
#include "session/subgraphs.hpp"

namespace plait {
namespace {

using Role = Diagram::Role;

/// The first few elements.
std::string preview(const Tensor& x) {
  constexpr std::int64_t most_shown = 6;
  const Tensor first = slice(flatten(x), 0, most_shown);
  const std::string list = fmt::format("{:.4g}", fmt::join(first.to_vector<double>(), ", "));
  return x.ndim() == 0 ? list : fmt::format("[{}{}]", list, x.size() > most_shown ? ", ..." : "");
}

class DiagramBuilder {
 public:
  /// A small constant that has no box of its own is written into the box of its consumer.
  Diagram::Box& add(const Tensor& x, const std::string& wanted, Role role) {
    const Node& node = x.node();
    Diagram::Box box{.name = names_.take(wanted),
                     .op = role == Role::input ? "input" : "variable",
                     .role = role};
    if (!is_sequence(x) && has_value(x)) box.type = node.type;
    places_[&node] = diagram.boxes.size();
    if (role == Role::constant || node.has_data()) box.op = "constant";
    if (node.has_data() || node.op == nullptr) return diagram.boxes.emplace_back(std::move(box));

    auto [op, attributes] = shown_label_of(x);
    box.op = std::move(op);
    std::vector<std::string> settings;
    for (const Tensor& input : node.inputs) {
      if (places_.contains(&input.node())) {
        box.inputs.push_back(places_.at(&input.node()));
      } else if (input.node().has_data()) {
        settings.push_back(input.size() <= most_written ? preview(input)
                                                        : to_string(input.node().type));
      }
    }
    if (!attributes.empty()) settings.push_back(to_string(attributes));
    box.settings = fmt::to_string(fmt::join(settings, ", "));
    link(node.after, box.after);
    for (const Subgraph& part : subgraphs_of(x)) link(part.results, box.inputs);
    return diagram.boxes.emplace_back(std::move(box));
  }

  void same_as(const Tensor& x, const Tensor& other) {
    places_[&x.node()] = places_.at(&other.node());
  }
  [[nodiscard]] bool has(const Tensor& x) const { return places_.contains(&x.node()); }
  [[nodiscard]] std::size_t place_of(const Tensor& x) const { return places_.at(&x.node()); }

  static constexpr std::int64_t most_written = 4;
  Diagram diagram;

 private:
  void link(const Tensors& nodes, std::vector<std::size_t>& boxes) const {
    for (const Tensor& x : nodes) {
      if (has(x)) boxes.push_back(place_of(x));
    }
  }

  NodeMap<std::size_t> places_;
  UniqueNames names_;
};

/// The nodes that `roots` depend on, including those inside branches and loops.
Tensors all_needed(Tensors roots) {
  for (std::size_t count = 0; count != roots.size();) {
    count = roots.size();
    for (const Tensor& x : topological_order(roots)) {
      for (const Subgraph& part : subgraphs_of(x))
        std::ranges::copy(part.results, std::back_inserter(roots));
    }
    roots = topological_order(roots);
  }
  return roots;
}

/// Converts a module's dotted path, or a node's name from a file, to scopes separated by slashes.
std::string scoped(std::string name) {
  if (name.find('/') == std::string::npos) std::ranges::replace(name, '.', '/');
  return name.substr(std::min(name.find_first_not_of('/'), name.size()));
}

}  // namespace

std::string Diagram::Box::label() const {
  const std::string own = name.substr(name.rfind('/') + 1);
  const std::string call = settings.empty() ? op : fmt::format("{}({})", op, settings);
  const bool is_named = is_own_name(own, op);
  std::string text = is_named ? own : call;
  if (is_named && (role == Role::op || !settings.empty())) text += '\n' + call;
  if (type) text += '\n' + to_string(*type);
  return value.empty() ? text : fmt::format("{}\n= {}", text, value);
}

std::string_view Diagram::Box::colour() const {
  static constexpr std::array colours{"#cde8c4", "#fbe3b0", "#ececec", "#d3e3f8"};
  return colours[static_cast<std::size_t>(role)];
}

Diagram::Scope Diagram::scopes() const {
  // Deeper scopes are not drawn. They would only be boxes around boxes.
  constexpr int deepest = 16;
  Scope root;
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    Scope* scope = &root;
    std::string_view rest = boxes[i].name;
    for (int depth = 0; depth < deepest && rest.find('/') != std::string_view::npos; ++depth) {
      const std::string_view part = rest.substr(0, rest.find('/'));
      rest.remove_prefix(part.size() + 1);
      const auto found = std::find_if(scope->scopes.rbegin(), scope->scopes.rend(),
                                      [&](const Scope& each) { return each.name == part; });
      scope = found != scope->scopes.rend() ? &*found
                                            : &scope->scopes.emplace_back(Scope{std::string(part)});
    }
    scope->boxes.push_back(i);
  }
  return root;
}

Diagram diagram_of(const Graph& graph, const GraphSaveOptions& options) {
  Tensors roots = options.outputs.empty() ? graph.nodes() : options.outputs;
  for (Tensor& x : roots) x = graph.state().admit(required_node(x, "outputs"));
  DiagramBuilder builder;
  for (const Tensor& x : all_needed(roots)) {
    if (!is_node(x)) continue;
    Role role = is_op(x, constant_op) ? Role::constant : Role::op;
    if (is_op(x, placeholder_op) || is_op(x, default_op)) role = Role::input;
    Diagram::Box& box = builder.add(x, name_of(x), is_op(x, variable_op) ? Role::state : role);
    if (is_op(x, unsupported_op)) box.op = x.node().origin->kind;
  }
  for (const auto& [name, value] : options.values) {
    const Tensor node = graph.get_tensor_by_name(name);
    if (builder.has(node) && value.defined())
      builder.diagram.boxes[builder.place_of(node)].value = preview(value);
  }
  return std::move(builder.diagram);
}

Diagram diagram_of(const ModelDefinition& model, const SaveOptions& options) {
  const std::vector<TensorSpec> inputs = pinned(model.inputs, options.shapes);
  const Dag graph = options.shapes.empty() ? model.graph : replayed(model.graph, inputs);
  DiagramBuilder builder;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    builder.add(graph.inputs[i], inputs[i].name, Role::input);
  for (const nn::NamedTensors* list : {&model.parameters, &model.buffers}) {
    for (const auto& [name, cell] : *list) {
      Diagram::Box& box = builder.add(cell, scoped(name), Role::state);
      if (options.values) box.value = preview(snapshot(cell));
    }
  }
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    if (node.is_reading() && !reads_stored(node)) {
      builder.same_as(x, node.source);
    } else if (node.is_reading() || (node.has_data() && x.size() > DiagramBuilder::most_written)) {
      Diagram::Box& box = builder.add(x, "constant", Role::constant);
      if (options.values) box.value = preview(node.has_data() ? x : snapshot(node.source));
    } else if (!node.has_data() && node.op != nullptr) {
      const std::string scope = node.origin ? scoped(node.origin->name) : "";
      builder.add(x, fmt::format("{}{}{}", scope, scope.empty() ? "" : "/", label_of(x).op),
                  Role::op);
    }
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const Tensor& x = graph.outputs[i];
    const Tensor port = make_placeholder(x.node().type);
    const std::optional<std::size_t> source =
        builder.has(x) ? std::optional(builder.place_of(x)) : std::nullopt;
    Diagram::Box& box = builder.add(port, model.outputs[i].name, Role::input);
    box.op = "output";
    if (source) box.inputs = {*source};
  }
  return std::move(builder.diagram);
}

}  // namespace plait
