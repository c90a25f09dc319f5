// Records an ONNX graph as a plait Dag.
#include "formats/onnx/import.hpp"

#include <ranges>
#include <unordered_map>
#include <utility>

#include "formats/common/importing.hpp"
#include "formats/common/metadata.hpp"
#include "formats/common/rules.hpp"
#include "formats/onnx/marks.hpp"
#include "formats/onnx/rule.hpp"
#include "formats/onnx/store.hpp"
#include "formats/onnx/types.hpp"
#include "plait/manipulation.hpp"

namespace plait::onnx {
namespace {

class Importer {
 public:
  Importer(Bytes bytes, const std::filesystem::path& path, proto::Model& model,
           const LoadOptions& options)
      : path_(path),
        options_(options),
        model_(model),
        graph_(*model.mutable_graph()),
        reader_(bytes, path) {
    reader_.densify(graph_);
    inline_functions(model_, bytes.size());
    pinned_ = pinned_nodes(model_);
  }

  ModelDefinition run() && {
    const auto names = options_.outputs.empty() ? output_names(graph_) : cuts();
    if (names.empty()) fail("the graph has no outputs");
    const Schedule plan = schedule(graph_, names);
    require_support(plan);

    Trace trace(Trace::Mode::deferred);
    for (proto::Tensor& message : *graph_.mutable_initializers())
      store_.add(message.name(), message);
    const Tensors inputs = declare_inputs();
    const Roles roles(plan, names);
    for (proto::Node* node : plan.nodes) {
      if (!import_stored(*node)) import_node(*node, plan, roles);
    }
    Tensors outputs;
    for (const std::string& name : names) {
      definition_.outputs.push_back(output_spec(graph_, name, outputs.emplace_back(result(name))));
    }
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

  Tensors declare_inputs() {
    std::vector<std::string> all;
    std::vector<std::string> kept = options_.inputs;
    for (const proto::Value& input : graph_.inputs()) {
      all.push_back(input.name());
      // Old files also list their initialisers among the inputs.
      if (options_.inputs.empty() && !store_.contains(input.name())) kept.push_back(input.name());
      store_.add(input);
    }
    require_inputs("inputs", kept, all);

    for (const std::string& name : kept) {
      if (!store_.remove(name)) fail("input \"{}\" is listed twice", name);
      definition_.inputs.push_back(
          input_spec(*std::ranges::find(graph_.inputs(), name, &proto::Value::name)));
    }
    definition_.inputs = pinned(definition_.inputs, options_.shapes);
    Tensors placeholders;
    for (const TensorSpec& spec : definition_.inputs)
      values_[spec.name] = placeholders.emplace_back(placeholder_for(spec));
    return placeholders;
  }

  Tensor result(const std::string& name) {
    return values_.contains(name) ? values_.at(name) : store_.use(name);
  }

  /// Handles a node that only names a stored tensor. Returns false for any other node.
  bool import_stored(proto::Node& node) {
    // Exporters store equal weights once, and give them their other names with Identity.
    if (node.op() == "Identity" && node.inputs_size() == 1 && store_.contains(node.inputs(0))) {
      store_.add_alias(node.outputs(0), node.inputs(0));
      return true;
    }
    // Some exporters write no initialisers at all, and put the weights into Constant nodes.
    if (node.op() == "Constant" && graph_.initializers().empty() &&
        model_.producer() != marks::producer && node.attributes_size() == 1 &&
        node.attributes(0).has_tensor()) {
      store_.add(node.outputs(0), *node.mutable_attributes(0)->mutable_tensor());
      return true;
    }
    return false;
  }

  void import_node(proto::Node& message, const Schedule& plan, const Roles& roles) {
    const auto origin = std::make_shared<const Origin>(
        Origin{.name = name_of(message), .kind = message.op(), .file = path_.filename().string()});
    const OriginScope scope(origin);
    try {
      const std::shared_ptr<const CustomRule> custom =
          find_custom_rule(Source::onnx, op_of(message));
      const Tensors outputs =
          custom ? (*custom)(for_user(message, roles)) : apply_rule(message, plan, roles);
      for (int i = 0; i < message.outputs_size(); ++i) {
        if (plan.used.contains(message.outputs(i))) values_[message.outputs(i)] = outputs.at(i);
      }
    } catch (const Error& error) {
      fail_at(origin.get(), error.what());
    }
  }

  Tensors inputs_of(const proto::Node& message, const Roles& roles) {
    Tensors inputs(message.inputs_size());
    for (int i = 0; i < message.inputs_size(); ++i) {
      const std::string& name = message.inputs(i);
      if (!name.empty())
        inputs[i] = values_.contains(name) ? values_.at(name) : store_.use(message, i, roles);
    }
    return inputs;
  }

  SourceNode::Attribute value_of(proto::Attribute& attribute) {
    switch (attribute.kind()) {
      case proto::Attribute::REAL:
        return double{attribute.real()};
      case proto::Attribute::INTEGER:
        return attribute.integer();
      case proto::Attribute::TEXT:
        return attribute.text();
      case proto::Attribute::INTEGERS:
        return Integers(attribute.integers().begin(), attribute.integers().end());
      case proto::Attribute::REALS:
        return Reals(attribute.reals().begin(), attribute.reals().end());
      case proto::Attribute::TEXTS:
        return Texts(attribute.texts().begin(), attribute.texts().end());
      case proto::Attribute::TENSOR:
        return reader_.take(*attribute.mutable_tensor());
      case proto::Attribute::TYPE: {
        const TensorSpec spec = spec_of(attribute.type());
        return Integers{encode_dtype(spec.dtype), spec.is_sequence ? 1 : 0};
      }
      default:
        fail("the attribute {} is of an unsupported kind", attribute.name());
    }
  }

  SourceNode for_user(proto::Node& message, const Roles& roles) {
    SourceNode node{op_of(message),
                    opset_of(message, model_),
                    inputs_of(message, roles),
                    {},
                    static_cast<std::size_t>(message.outputs_size())};
    for (proto::Attribute& attribute : *message.mutable_attributes())
      node.attributes[attribute.name()] = value_of(attribute);
    return node;
  }

  Tensors apply_rule(proto::Node& message, const Schedule& plan, const Roles& roles) {
    const Rule& rule = *find_rule(op_of(message));
    Integers wanted;
    for (const std::string& name : message.outputs())
      wanted.push_back(plan.used.contains(name) ? 1 : 0);
    Node node(rule.op, opset_of(message, model_), std::move(wanted));
    node.inputs = inputs_of(message, roles);
    if (pinned_.contains(&message)) node.attributes.emplace_back(".pinned", true);
    if (!metadata_of(message, marks::biased_variance).empty())
      node.attributes.emplace_back(".correction", 0);
    for (proto::Attribute& attribute : *message.mutable_attributes()) {
      if (attribute.kind() == proto::Attribute::GRAPH) continue;
      const auto add = [&]<class T>(T value) {
        if constexpr (std::is_same_v<T, Tensor>) {
          node.inputs.push_back(std::move(value));
        } else {
          node.attributes.emplace_back(rule.admit(attribute.name(), spelling_of(attribute)),
                                       std::move(value));
        }
      };
      std::visit(add, value_of(attribute));
    }
    node.body = [&](std::string_view name, ClosureBuilder& builder, const Tensors& arguments) {
      auto& attributes = *message.mutable_attributes();
      const auto found = std::ranges::find(attributes, name, &proto::Attribute::name);
      if (found == attributes.end() || !found->has_graph()) fail("the graph {} is missing", name);
      return import_body(*found->mutable_graph(), builder, arguments);
    };
    return rule(std::move(node));
  }

  Tensors import_body(proto::Graph& body, ClosureBuilder& builder, const Tensors& arguments) {
    const std::vector<std::string> names = output_names(body);
    const Names captures = captures_of(body);
    const Schedule plan = schedule(body, names, captures);
    require_support(plan);

    Values outer = std::exchange(values_, {});
    for (const std::string_view name : captures) {
      const auto found = outer.find(std::string(name));
      if (found != outer.end()) values_[found->first] = builder.capture_from_outside(found->second);
    }
    for (proto::Tensor& message : *body.mutable_initializers())
      values_[message.name()] = reader_.take(message);
    std::vector<const proto::Value*> inputs;
    for (const proto::Value& input : body.inputs()) {
      if (!values_.contains(input.name())) inputs.push_back(&input);
    }
    if (inputs.size() != arguments.size())
      fail("its graph takes {} inputs, but gets {}", inputs.size(), arguments.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      // Some exporters declare a loop's counter and its condition as vectors.
      const auto& dims = inputs[i]->type().tensor().shape().dims();
      const bool is_vector =
          dims.size() == 1 && dims[0].size() == 1 && !is_floating(arguments[i].dtype());
      values_[inputs[i]->name()] = is_vector ? reshape(arguments[i], {-1}) : arguments[i];
    }

    const Roles roles(plan, names);
    for (proto::Node* node : plan.nodes) import_node(*node, plan, roles);
    Tensors outputs;
    for (const std::string& name : names) outputs.push_back(result(name));
    values_ = std::move(outer);
    return outputs;
  }

  using Values = std::unordered_map<std::string, Tensor>;

  const std::filesystem::path& path_;
  const LoadOptions& options_;
  proto::Model& model_;
  proto::Graph& graph_;
  TensorReader reader_;
  std::unordered_set<const proto::Node*> pinned_;
  ModelDefinition definition_;
  Store store_{graph_, reader_, definition_};
  /// What the current graph has computed or captured. These names shadow those of stored tensors.
  Values values_;
};

}  // namespace

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  proto::Model model = parse_model(bytes);
  ModelDefinition definition = Importer(bytes, path, model, options).run();
  for (const proto::Entry& entry : model.metadata()) {
    definition.metadata[entry.key()] = entry.value();
  }
  for (const auto line :
       std::views::split(metadata_of(model.graph(), marks::unsupported_in_training), '\n'))
    definition.unsupported_in_training.emplace_back(line.begin(), line.end());
  if (!model.training().empty())
    definition.unsupported_in_training.emplace_back(
        "the training algorithm in the file's training_info");
  // A model that is cut before its declared outputs does not predict the file's class labels.
  const auto is_output = [&](const TensorSpec& spec) {
    return std::ranges::count(model.graph().outputs(), spec.name, &proto::Value::name) > 0;
  };
  if (std::ranges::none_of(definition.outputs, is_output)) definition.metadata.erase(labels_key);
  return definition;
}

}  // namespace plait::onnx
