// A model's own functions, which are inlined before anything else looks at its nodes.
#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "formats/common/allowance.hpp"
#include "formats/common/rules.hpp"
#include "formats/onnx/file.hpp"

namespace plait::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::Node>;

/// Without a limit, a short chain of functions that each call the next twice would exhaust memory.
constexpr std::size_t least_inlined_bytes = 512 * mebibyte;
/// The memory that a node takes beyond its size in the file. The limit then allows half a million
/// nodes.
constexpr std::size_t bytes_per_node = 1024;
/// The limit on nested calls. Real modules nest about ten deep, and a recursive function never
/// ends.
constexpr int deepest_call = 100;

template <class Attributes>
const proto::Attribute* find_attribute(const Attributes& attributes, const std::string& name) {
  const auto found = std::ranges::find(attributes, name, &proto::Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

/// One call of a function: it maps the function's names and attributes to those of the call site.
class Binding {
 public:
  Binding(const proto::Function& function, const proto::Node& call, std::size_t number,
          Allowance& room)
      : function_(function), call_(call), suffix_(fmt::format("#{}", number)), room_(room) {
    room.spend(function.ByteSizeLong() +
               (call.outputs_size() * (bytes_per_node + name_of(call).size())));
    if (call.inputs_size() > function.inputs_size() ||
        call.outputs_size() > function.outputs_size()) {
      fail(R"(node "{}" has more inputs or outputs than the function {})", name_of(call),
           op_of(call));
    }
    for (int i = 0; i < function.inputs_size(); ++i) {
      arguments_[function.inputs(i)] = i < call.inputs_size() ? call.inputs(i) : "";
    }
  }

  [[nodiscard]] Nodes nodes() const {
    Nodes nodes = function_.nodes();
    for (proto::Node& node : nodes) bind(node);
    for (int i = 0; i < call_.outputs_size(); ++i) {
      if (call_.outputs(i).empty()) continue;
      proto::Node& result = *nodes.Add();
      result.set_op("Identity");
      result.set_name(name_of(call_));
      rename(*result.add_inputs() = function_.outputs(i));
      result.add_outputs(call_.outputs(i));
    }
    return nodes;
  }

 private:
  void rename(std::string& name) const {
    const auto found = arguments_.find(name);
    if (!name.empty()) name = found != arguments_.end() ? found->second : name + suffix_;
    room_.spend(sizeof(std::string) + name.size());
  }

  void bind(proto::Graph& graph) const {
    for (proto::Value& value : *graph.mutable_inputs()) rename(*value.mutable_name());
    for (proto::Value& value : *graph.mutable_outputs()) rename(*value.mutable_name());
    for (proto::Tensor& value : *graph.mutable_initializers()) rename(*value.mutable_name());
    for (proto::Node& node : *graph.mutable_nodes()) bind(node);
  }

  void bind(proto::Node& node) const {
    node.set_name(fmt::format("{}/{}", name_of(call_), name_of(node)));
    room_.spend(bytes_per_node + node.name().size());
    for (std::string& name : *node.mutable_inputs()) rename(name);
    for (std::string& name : *node.mutable_outputs()) rename(name);
    for (proto::Attribute& attribute : std::exchange(*node.mutable_attributes(), {})) {
      if (attribute.reference().empty()) {
        if (attribute.has_graph()) bind(*attribute.mutable_graph());
        *node.add_attributes() = std::move(attribute);
        continue;
      }
      const proto::Attribute* given = find_attribute(call_.attributes(), attribute.reference());
      if (given == nullptr) given = find_attribute(function_.defaults(), attribute.reference());
      if (given == nullptr) continue;
      room_.spend(given->ByteSizeLong());
      (*node.add_attributes() = *given).set_name(attribute.name());
    }
  }

  const proto::Function& function_;
  const proto::Node& call_;
  std::string suffix_;
  Allowance& room_;
  std::unordered_map<std::string, std::string> arguments_;
};

class Inliner {
 public:
  Inliner(const proto::Model& model, std::size_t file_bytes)
      : room_(Allowance::for_file(file_bytes, least_inlined_bytes, "the calls of its functions")) {
    for (const proto::Function& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  void expand(proto::Graph& graph, int depth) {
    append(std::exchange(*graph.mutable_nodes(), {}), graph, depth);
  }

 private:
  void append(Nodes nodes, proto::Graph& graph, int depth) {
    if (depth > deepest_call)
      fail("its functions call themselves, or nest more than {} deep", deepest_call);
    for (proto::Node& node : nodes) {
      const auto found = functions_.find({node.domain(), node.op(), node.overload()});
      if (found == functions_.end() || find_custom_rule(Source::onnx, op_of(node)) != nullptr) {
        for (proto::Attribute& attribute : *node.mutable_attributes()) {
          if (attribute.has_graph()) expand(*attribute.mutable_graph(), depth + 1);
        }
        *graph.add_nodes() = std::move(node);
        continue;
      }
      append(Binding(*found->second, node, ++calls_, room_).nodes(), graph, depth + 1);
    }
  }

  std::map<std::tuple<std::string, std::string, std::string>, const proto::Function*> functions_;
  std::size_t calls_ = 0;
  Allowance room_;
};

}  // namespace

void inline_functions(proto::Model& model, std::size_t file_bytes) {
  if (model.functions().empty()) return;
  Inliner(model, file_bytes).expand(*model.mutable_graph(), 0);
  // A model need not declare the operator sets that only its functions use.
  for (const proto::Function& function : model.functions())
    model.mutable_opsets()->MergeFrom(function.opsets());
}

}  // namespace plait::onnx
