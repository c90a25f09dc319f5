// Records an ONNX graph as a plait Graph, and decides which of its stored tensors are state.
#include "formats/onnx/import.hpp"

#include <fmt/format.h>

#include <ranges>
#include <set>
#include <unordered_map>

#include "formats/onnx/rule.hpp"
#include "formats/onnx/schedule.hpp"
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

/// What a stored tensor is to the node that reads it.
enum class Role : std::uint8_t { constant, parameter, buffer };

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
    std::vector<std::string> output_names = options_.outputs;
    if (output_names.empty()) {
      for (const proto::Value& output : graph_.outputs()) output_names.push_back(output.name());
    }
    if (output_names.empty()) fail("the graph has no outputs");
    const Schedule plan = schedule(graph_, output_names);
    require_support(plan);
    if (opset_ <= 0) fail("it does not declare a version of the standard operator set");

    Trace trace(Trace::Mode::deferred);
    for (proto::Tensor& message : *graph_.mutable_initializers()) {
      store({.name = message.name(), .message = &message});
    }
    const Tensors inputs = declare_inputs();
    for (proto::Node* node : plan.nodes) import_node(*node, plan);
    Tensors outputs;
    for (const std::string& name : output_names) outputs.push_back(declare_output(name));
    definition_.graph = trace.finish(inputs, outputs);
    return std::move(definition_);
  }

 private:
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

  /// The file's word on an output's shape fills in what cannot be inferred yet. It is often stale,
  /// so it never overrules anything.
  Tensor declare_output(const std::string& name) {
    Tensor output = stored_.contains(name) ? use(name, Role::constant) : values_.at(name);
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

  void import_node(proto::Node& message, const Schedule& plan) {
    // Exporters store equal weights once, and give them their other names with Identity.
    if (message.op() == "Identity" && message.inputs_size() == 1 &&
        stored_.contains(message.inputs(0))) {
      stored_.emplace(message.outputs(0), stored_.at(message.inputs(0)));
      return;
    }
    const auto origin = std::make_shared<const Origin>(
        Origin{.name = name_of(message), .kind = message.op(), .file = path_.filename().string()});
    const OriginScope scope(origin);
    try {
      const Rule& rule = *find_rule(message.op());
      Node node = translate(message, rule);
      for (int i = 0; i < message.outputs_size(); ++i) {
        if (!plan.used.contains(message.outputs(i))) continue;
        node.attributes.emplace_back("output", i);
        values_[message.outputs(i)] = rule(node);
        node.attributes.pop_back();
      }
      if (message.op() == "MatMul") products_.insert(message.outputs(0));
    } catch (const Error& error) {
      fail_at(origin.get(), error.what());
    }
  }

  Node translate(proto::Node& message, const Rule& rule) {
    Node node;
    for (int i = 0; i < message.inputs_size(); ++i) {
      const std::string& name = message.inputs(i);
      if (name.empty()) {
        node.inputs.emplace_back();
      } else {
        node.inputs.push_back(stored_.contains(name) ? use(name, role_of(message, i, rule))
                                                     : values_.at(name));
      }
    }
    for (proto::Attribute& attribute : *message.mutable_attributes()) {
      add_attribute(node, rule.admit(attribute.name(), spelling_of(attribute)), attribute);
    }
    node.attributes.emplace_back("opset", opset_);
    node.attributes.emplace_back("outputs", message.outputs_size());
    return node;
  }

  void add_attribute(Node& node, std::string_view name, proto::Attribute& attribute) const {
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
      case proto::Attribute::REALS:
        return node.inputs.push_back(
            tensor(std::span(attribute.reals().data(), attribute.reals_size())));
      case proto::Attribute::TENSOR:
        return node.inputs.push_back(take_tensor(*attribute.mutable_tensor(), path_));
      case proto::Attribute::OTHER:
        fail("the attribute {} is of an unsupported kind", name);
    }
  }

  /// The file does not say which tensors were trained, so their use decides.
  Role role_of(const proto::Node& node, int input, const Rule& rule) {
    static const std::set<std::string_view> layers{"Conv", "ConvTranspose", "Gemm", "MatMul",
                                                   "PRelu"};
    constexpr int first_statistic = 3;

    const Tensor& value = value_of(*stored_.at(node.inputs(input)));
    if (!is_floating(value.dtype()) || value.ndim() == 0) return Role::constant;
    if (node.op() == "BatchNormalization" && input >= first_statistic) return Role::buffer;
    if (node.op() == "OneHot" || (rule.traits.needs == Needs::values && input > 0)) {
      return Role::constant;
    }
    // One number is a setting, such as an epsilon, unless it stands where a layer has its weights.
    const auto is_product = [&](const std::string& name) { return products_.contains(name); };
    const bool in_layer = layers.contains(node.op()) || node.op().ends_with("Normalization") ||
                          (node.op() == "Add" && std::ranges::any_of(node.inputs(), is_product));
    return value.size() > 1 || in_layer ? Role::parameter : Role::constant;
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
  /// The outputs of MatMul nodes.
  std::set<std::string> products_;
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
    return definition;
  } catch (const Error& error) {
    fail("cannot load {}: {}", path.string(), error.what());
  }
}

}  // namespace plait::onnx
