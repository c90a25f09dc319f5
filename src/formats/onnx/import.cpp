// Records an ONNX graph as a plait Graph, and decides which of its stored tensors are state.
#include "formats/onnx/import.hpp"

#include <fmt/format.h>

#include <ranges>
#include <unordered_map>
#include <utility>

#include "core/variable.hpp"
#include "formats/metadata.hpp"
#include "formats/onnx/roles.hpp"
#include "formats/onnx/rule.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"

namespace plait::onnx {
namespace {

template <class T>
using ByName = std::unordered_map<std::string, T>;

std::optional<Shape> declared_shape(const proto::Value& value) {
  if (!value.type().tensor().has_shape()) return std::nullopt;
  Shape shape;
  for (const proto::Value::Dim& dim : value.type().tensor().shape().dims()) {
    shape.push_back(dim.has_size() && dim.size() >= 0 ? dim.size() : unknown_dim);
  }
  return shape;
}

/// What two accounts of one shape say together, unless they contradict each other.
std::optional<Shape> merged(Shape shape, const Shape& other) {
  if (shape.size() != other.size()) return std::nullopt;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == unknown_dim) shape[i] = other[i];
    if (other[i] != unknown_dim && other[i] != shape[i]) return std::nullopt;
  }
  return shape;
}

TensorSpec input_spec(const proto::Value& input, const ShapeMap& pins) try {
  if (!input.type().has_tensor()) fail("only tensors are supported");
  TensorSpec spec{.name = input.name(),
                  .shape = declared_shape(input),
                  .dtype = decode_dtype(input.type().tensor().dtype())};
  const auto pin = pins.find(input.name());
  if (pin == pins.end()) return spec;

  const Shape& pinned = pin->second;
  const Shape declared = spec.shape.value_or(Shape(pinned.size(), unknown_dim));
  spec.shape = merged(declared, pinned);
  if (!spec.shape || std::ranges::any_of(pinned, [](auto size) { return size < unknown_dim; })) {
    fail("its shape {} cannot be pinned to {}", to_string(declared), to_string(pinned));
  }
  return spec;
} catch (const Error& error) {
  fail("input \"{}\": {}", input.name(), error.what());
}

/// Throws unless the option `option` names only inputs among `known`.
void require_inputs(std::string_view option, const auto& names, const auto& known) {
  for (const std::string& name : names) {
    if (std::ranges::find(known, name) != std::ranges::end(known)) continue;
    fail(R"({} names "{}", but the inputs are "{}")", option, name, fmt::join(known, R"(", ")"));
  }
}

/// An initialiser, or a graph input that LoadOptions::inputs turned into state.
struct Stored {
  std::string name;
  /// Null if the file gives no elements. They are then zeros until the user loads some.
  proto::Tensor* message = nullptr;
  const proto::Value* declaration = nullptr;
  // These are made on first use.
  Tensor value{};
  Tensor parameter{};
};

class Importer {
 public:
  Importer(const std::filesystem::path& path, proto::Model& model, const LoadOptions& options)
      : path_(path), options_(options), graph_(*model.mutable_graph()), opset_(opset_of(model)) {}

  ModelDefinition run() && {
    if (!graph_.sparse_initializers().empty()) fail("sparse initialisers are not supported");
    const auto names = options_.outputs.empty() ? output_names(graph_) : cuts();
    if (names.empty()) fail("the graph has no outputs");
    const Schedule plan = schedule(graph_, names);
    require_support(plan);
    if (opset_ <= 0) fail("it does not declare a version of the standard operator set");

    Trace trace(Trace::Mode::deferred);
    for (proto::Tensor& message : *graph_.mutable_initializers()) {
      store({.name = message.name(), .message = &message});
    }
    const Tensors inputs = declare_inputs();
    const Roles roles(plan, names);
    for (proto::Node* node : plan.nodes) {
      if (!import_stored(*node)) import_node(*node, plan, roles);
    }
    Tensors outputs;
    for (const std::string& name : names) outputs.push_back(declare_output(name));
    definition_.graph = trace.finish(inputs, outputs);
    return std::move(definition_);
  }

 private:
  /// LoadOptions::outputs, in which a node stands for its first output.
  [[nodiscard]] std::vector<std::string> cuts() const {
    std::vector<std::string> names = options_.outputs;
    for (std::string& name : names) {
      const auto gives_it = [&](const proto::Node& node) {
        return std::ranges::count(node.outputs(), name) > 0;
      };
      if (name.empty() || std::ranges::any_of(graph_.nodes(), gives_it)) continue;
      const auto node = std::ranges::find(graph_.nodes(), name, &proto::Node::name);
      if (node != graph_.nodes().end() && node->outputs_size() > 0) name = node->outputs(0);
    }
    return names;
  }

  void store(const Stored& stored) {
    stored_.emplace(stored.name, std::make_shared<Stored>(stored));
  }

  Tensors declare_inputs() {
    std::vector<std::string> all;
    std::vector<std::string> kept = options_.inputs;
    for (const proto::Value& input : graph_.inputs()) {
      all.push_back(input.name());
      // Old files list their initialisers among the inputs too.
      if (options_.inputs.empty() && !stored_.contains(input.name())) kept.push_back(input.name());
      store({.name = input.name(), .declaration = &input});
    }
    require_inputs("inputs", kept, all);
    require_inputs("shapes", std::views::keys(options_.shapes), kept);

    Tensors placeholders;
    for (const std::string& name : kept) {
      if (stored_.erase(name) == 0) fail("input \"{}\" is listed twice", name);
      const auto input = std::ranges::find(graph_.inputs(), name, &proto::Value::name);
      const TensorSpec& spec = definition_.inputs.emplace_back(input_spec(*input, options_.shapes));
      values_[name] = placeholders.emplace_back(make_placeholder(
          {.dtype = spec.dtype, .shape = spec.shape.value_or(Shape{}), .ranked = !!spec.shape}));
    }
    return placeholders;
  }

  Tensor result(const std::string& name) {
    return stored_.contains(name) ? use(name, Role::constant) : values_.at(name);
  }

  /// The file's word on an output's shape fills in what cannot be inferred yet. It is often stale,
  /// so it never overrules anything.
  Tensor declare_output(const std::string& name) {
    Tensor output = result(name);
    std::optional<Shape> shape;
    for (const auto* values : {&graph_.intermediates(), &graph_.outputs()}) {
      const auto found = std::ranges::find(*values, name, &proto::Value::name);
      if (found != values->end()) shape = declared_shape(*found);
    }
    if (const Type& type = output.node().type; type.ranked) {
      shape = merged(type.shape, shape.value_or(type.shape)).value_or(type.shape);
    }
    definition_.outputs.push_back({.name = name, .shape = shape, .dtype = output.dtype()});
    return output;
  }

  /// Handles a node that only names a stored tensor, and tells whether it was one.
  bool import_stored(proto::Node& node) {
    // Exporters store equal weights once, and give them their other names with Identity.
    if (node.op() == "Identity" && node.inputs_size() == 1 && stored_.contains(node.inputs(0))) {
      stored_.emplace(node.outputs(0), stored_.at(node.inputs(0)));
      return true;
    }
    // Some write no initialisers at all, and put the weights into Constant nodes.
    if (node.op() == "Constant" && graph_.initializers().empty() && node.attributes_size() == 1 &&
        node.attributes(0).has_tensor()) {
      store({.name = node.outputs(0), .message = node.mutable_attributes(0)->mutable_tensor()});
      return true;
    }
    return false;
  }

  void import_node(proto::Node& message, const Schedule& plan, const Roles& roles) {
    const auto origin = std::make_shared<const Origin>(
        Origin{.name = name_of(message), .kind = message.op(), .file = path_.filename().string()});
    const OriginScope scope(origin);
    try {
      const Rule& rule = *find_rule(message.op());
      Node node = translate(message, rule, roles);
      for (int i = 0; i < message.outputs_size(); ++i) {
        if (!plan.used.contains(message.outputs(i))) continue;
        node.attributes.emplace_back("output", i);
        values_[message.outputs(i)] = rule(node);
        node.attributes.pop_back();
      }
    } catch (const Error& error) {
      fail_at(origin.get(), error.what());
    }
  }

  Node translate(proto::Node& message, const Rule& rule, const Roles& roles) {
    Node node;
    for (int i = 0; i < message.inputs_size(); ++i) {
      const std::string& name = message.inputs(i);
      if (name.empty()) {
        node.inputs.emplace_back();
      } else if (const auto stored = stored_.find(name); stored != stored_.end()) {
        node.inputs.push_back(use(name, roles.of(message, i, value_of(*stored->second))));
      } else {
        node.inputs.push_back(values_.at(name));
      }
    }
    for (proto::Attribute& attribute : *message.mutable_attributes()) {
      add_attribute(node, rule.admit(attribute.name(), spelling_of(attribute)), attribute);
    }
    node.attributes.emplace_back("opset", opset_);
    node.attributes.emplace_back("outputs", message.outputs_size());
    return node;
  }

  void add_attribute(Node& node, std::string_view name, proto::Attribute& attribute) {
    const auto add = [&](auto value) { node.attributes.emplace_back(name, std::move(value)); };
    switch (attribute.kind()) {
      case proto::Attribute::REAL:
        return add(attribute.real());
      case proto::Attribute::INTEGER:
        return add(attribute.integer());
      case proto::Attribute::TEXT:
        return add(attribute.text());
      case proto::Attribute::INTEGERS:
        return add(Integers(attribute.integers().begin(), attribute.integers().end()));
      case proto::Attribute::TEXTS:
        return add(fmt::to_string(fmt::join(attribute.texts(), " ")));
      case proto::Attribute::REALS:
        if (name.starts_with("activation_"))
          return add(fmt::to_string(fmt::join(attribute.reals(), " ")));
        return node.inputs.push_back(
            tensor(std::span(attribute.reals().data(), attribute.reals_size())));
      case proto::Attribute::TENSOR:
        return node.inputs.push_back(take_tensor(*attribute.mutable_tensor(), path_));
      case proto::Attribute::GRAPH:
        return add(import_body(*attribute.mutable_graph(), node.inputs));
      case proto::Attribute::OTHER:
        fail("the attribute {} is of an unsupported kind", name);
    }
  }

  /// Records a nested graph as a function, and adds its arguments to `operands`. It sees no
  /// shapes, since a branch need not fit the shapes for which it is not taken.
  std::shared_ptr<const Graph> import_body(proto::Graph& body, Tensors& operands) {
    if (!body.inputs().empty()) fail("a branch cannot have inputs");
    const std::vector<std::string> names = output_names(body);
    const Names captures = captures_of(body);
    const Schedule plan = schedule(body, names, captures);
    require_support(plan);

    Graph function;
    ByName<Tensor> outer = std::exchange(values_, {});
    for (const std::string_view name : captures) {
      const auto found = outer.find(std::string(name));
      if (found == outer.end()) continue;
      operands.push_back(found->second);
      values_[found->first] = function.inputs.emplace_back(
          make_placeholder({.dtype = found->second.dtype(), .ranked = false}));
    }
    for (proto::Tensor& message : *body.mutable_initializers()) {
      values_[message.name()] = take_tensor(message, path_);
    }
    const Roles roles(plan, names);
    for (proto::Node* node : plan.nodes) import_node(*node, plan, roles);
    for (const std::string& name : names) function.outputs.push_back(read(result(name)));
    values_ = std::move(outer);

    for (const Tensor& x : topological_order(function.outputs)) {
      if (!x.node().is_reading()) continue;
      function.inputs.push_back(x);
      operands.push_back(x);
    }
    return std::make_shared<const Graph>(std::move(function));
  }

  const Tensor& value_of(Stored& stored) const {
    if (stored.value.defined()) return stored.value;
    if (stored.message != nullptr) return stored.value = take_tensor(*stored.message, path_);
    const TensorSpec spec = input_spec(*stored.declaration, {});
    if (!spec.shape || element_count(*spec.shape) == unknown_dim) {
      fail("input \"{}\" cannot become a parameter, because its shape is open", stored.name);
    }
    return stored.value = zeros(*spec.shape, {.dtype = spec.dtype});
  }

  Tensor use(const std::string& name, Role role) {
    Stored& stored = *stored_.at(name);
    const Tensor& value = value_of(stored);
    if (role == Role::constant && stored.message == nullptr) {
      role = is_floating(value.dtype()) ? Role::parameter : Role::buffer;
    }
    if (role == Role::constant) return value;

    // Statistics that happened to be equal when they were exported must be free to part ways, so
    // each name has a buffer of its own.
    const bool trained = role == Role::parameter;
    Tensor& state = trained ? stored.parameter : buffers_[name];
    if (state.defined()) return state;
    state = trained ? parameter(value) : variable(value);
    (trained ? definition_.parameters : definition_.buffers)
        .emplace_back(trained ? stored.name : name, state);
    return state;
  }

  const std::filesystem::path& path_;
  const LoadOptions& options_;
  proto::Graph& graph_;
  std::int64_t opset_;
  ModelDefinition definition_;
  ByName<std::shared_ptr<Stored>> stored_;
  ByName<Tensor> values_;
  ByName<Tensor> buffers_;
};

}  // namespace

ModelDefinition import_model(const std::filesystem::path& path, const LoadOptions& options) {
  const Device device = options.device ? *options.device : get_device();
  proto::Model model = read_model(path);
  const DeviceScope on_cpu{Device()};
  const GradMode differentiable(true);
  try {
    ModelDefinition definition = Importer(path, model, options).run();
    definition.device = device;
    definition.dtype = options.dtype;
    for (const proto::Entry& entry : model.metadata()) {
      definition.metadata[entry.key()] = entry.value();
    }
    // What is cut short no longer gives those classes.
    const auto is_output = [&](const TensorSpec& spec) {
      return std::ranges::count(model.graph().outputs(), spec.name, &proto::Value::name) > 0;
    };
    if (std::ranges::none_of(definition.outputs, is_output)) definition.metadata.erase(labels_key);
    return definition;
  } catch (const Error& error) {
    fail("cannot load {}: {}", path.string(), error.what());
  }
}

}  // namespace plait::onnx
