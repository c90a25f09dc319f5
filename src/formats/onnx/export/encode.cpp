// Encodes a GraphBuilder as a file: it names the values and fills in the protobuf messages.
#include <fmt/format.h>

#include <map>
#include <optional>
#include <set>

#include "core/graph/node.hpp"
#include "core/support/names.hpp"
#include "core/tensor/layout.hpp"
#include "formats/onnx/export/data_file.hpp"
#include "formats/onnx/export/graph_builder.hpp"
#include "formats/onnx/types.hpp"
#include "plait/creation.hpp"

namespace plait::onnx {
namespace {

/// Smaller tensors stay in the model, where shape inference can see them.
constexpr std::size_t least_external_bytes = 1024;

/// The IR version of the ONNX release that introduced `opset`.
std::int64_t ir_version_for(std::int64_t opset) {
  static const std::map<std::int64_t, std::int64_t> since{{18, 8},  {19, 9},  {21, 10}, {23, 11},
                                                          {24, 12}, {25, 13}, {28, 14}};
  return std::prev(since.upper_bound(opset))->second;
}

std::size_t bytes_of(const Tensor& x) { return byte_size(x.dtype(), x.size()); }

/// A tensor whose bytes are those that a file stores for x.
Tensor packed(const Tensor& x) {
  const int bits = stored_bits(x.dtype());
  if (bits >= 8) return x;
  std::vector<std::byte> codes(x.size());
  x.copy_to(codes.data(), x.dtype());
  const std::int64_t count = ceil_div(x.size() * bits, 8);
  return from_bytes(regrouped(codes, bits, 8, count), {count}, DType::uint8, {.device = Device()});
}

std::size_t stored_bytes(const GraphBuilder& builder) {
  std::size_t bytes = 0;
  for (const Initializer& each : builder.initializers) bytes += bytes_of(each.elements);
  for (const OnnxNode& node : builder.nodes) {
    if (node.op == "Constant") bytes += bytes_of(std::get<Tensor>(node.fields.front().value));
  }
  return bytes;
}

class Encoder {
 public:
  /// Without `data`, all weights go into the graph.
  Encoder(proto::Graph& graph, DataFile* data) : graph_(graph), data_(data) {}

  void encode(const GraphBuilder& builder) {
    graph_.set_name("main");
    if (!builder.unsupported_in_training.empty())
      add_entry(*graph_.mutable_metadata(), marks::unsupported_in_training,
                fmt::to_string(fmt::join(builder.unsupported_in_training, "\n")));
    for (const Port& input : builder.inputs) {
      taken_.take(names_[input.value.id] = input.spec.name);
      declare(*graph_.add_inputs(), input);
    }
    for (const Port& output : builder.outputs) taken_.take(output.spec.name);
    for (const auto& [name, role, elements, value, is_transposed] : builder.initializers) {
      proto::Tensor& message = *graph_.add_initializers();
      message.set_name(names_[value.id] = taken_.take(name));
      add_entry(*message.mutable_metadata(), marks::role, role);
      if (is_transposed) add_entry(*message.mutable_metadata(), marks::transposed, "1");
      store(message, elements);
    }
    for (const Port& output : builder.outputs) names_.emplace(output.value.id, output.spec.name);
    for (const OnnxNode& node : builder.nodes) add_node(graph_, node);
    for (const Port& output : builder.outputs) add_output(output, builder);
  }

  /// The domains that the nodes use, other than the standard one.
  std::set<std::string> domains;

 private:
  /// Fills in the type, and returns the message that takes the shape.
  static proto::Value::TensorType& describe(proto::Value::Type& whole, const TensorSpec& spec) {
    proto::Value::Type& content =
        spec.is_optional ? *whole.mutable_maybe()->mutable_content() : whole;
    proto::Value::Type& item =
        spec.is_sequence ? *content.mutable_sequence()->mutable_content() : content;
    item.mutable_tensor()->set_dtype(static_cast<int>(encode_dtype(spec.dtype)));
    return *item.mutable_tensor();
  }

  static void declare(proto::Value& message, const Port& port) {
    message.set_name(port.spec.name);
    proto::Value::TensorType& type = describe(*message.mutable_type(), port.spec);
    if (!port.spec.shape) return;
    proto::Value::Shape& shape = *type.mutable_shape();
    for (const std::int64_t size : *port.spec.shape) {
      const int axis = shape.dims_size();
      if (size != unknown_dim) {
        shape.add_dims()->set_size(size);
      } else if (port.spec.is_sequence) {
        shape.add_dims();
      } else if (std::ranges::count(port.batch_axes, axis) > 0) {
        shape.add_dims()->set_symbol("batch");
      } else {
        shape.add_dims()->set_symbol(fmt::format("{}_axis_{}", port.spec.name, axis));
      }
    }
  }

  void store(proto::Tensor& message, const Tensor& x) {
    message.mutable_dims()->Add(x.shape().begin(), x.shape().end());
    message.set_dtype(static_cast<int>(encode_dtype(x.dtype())));
    const Tensor raw = packed(x);
    if (data_ != nullptr && bytes_of(raw) >= least_external_bytes) return data_->add(raw, message);
    message.mutable_raw()->resize(bytes_of(raw));
    raw.copy_to(message.mutable_raw()->data(), raw.dtype());
  }

  void add_attribute(proto::Attribute& message, const Field& field) {
    message.set_name(std::string(field.name));
    if (const auto* integer = std::get_if<std::int64_t>(&field.value)) {
      message.set_kind(proto::Attribute::INTEGER);
      message.set_integer(*integer);
    } else if (const auto* real = std::get_if<double>(&field.value)) {
      message.set_kind(proto::Attribute::REAL);
      message.set_real(static_cast<float>(*real));
    } else if (const auto* text = std::get_if<std::string>(&field.value)) {
      message.set_kind(proto::Attribute::TEXT);
      message.set_text(*text);
    } else if (const auto* integers = std::get_if<Integers>(&field.value)) {
      message.set_kind(proto::Attribute::INTEGERS);
      message.mutable_integers()->Add(integers->begin(), integers->end());
    } else if (const auto* reals = std::get_if<Reals>(&field.value)) {
      message.set_kind(proto::Attribute::REALS);
      for (const double each : *reals) message.add_reals(static_cast<float>(each));
    } else if (const auto* texts = std::get_if<Texts>(&field.value)) {
      message.set_kind(proto::Attribute::TEXTS);
      message.mutable_texts()->Add(texts->begin(), texts->end());
    } else if (const auto* spec = std::get_if<TensorSpec>(&field.value)) {
      message.set_kind(proto::Attribute::TYPE);
      describe(*message.mutable_type(), *spec);
    } else if (const auto* branch = std::get_if<std::shared_ptr<Branch>>(&field.value)) {
      message.set_kind(proto::Attribute::GRAPH);
      add_branch(*message.mutable_graph(), **branch);
    } else {
      message.set_kind(proto::Attribute::TENSOR);
      store(*message.mutable_tensor(), std::get<Tensor>(field.value));
    }
  }

  /// A node keeps the name that it was loaded with. Any other is named after its layer and its op.
  static std::string stem_of(const OnnxNode& node) {
    if (node.origin == nullptr || node.origin->name.empty()) return node.op;
    const Origin& origin = *node.origin;
    const bool was_loaded = !origin.file.empty() && origin.kind == node.op;
    return was_loaded ? origin.name : fmt::format("{}/{}", origin.name, node.op);
  }

  void add_branch(proto::Graph& graph, const Branch& branch) {
    graph.set_name(taken_.take("branch"));
    // A subgraph may leave the types of its inputs to inference.
    for (const OnnxValue input : branch.inputs)
      graph.add_inputs()->set_name(names_[input.id] = taken_.take("carried"));
    // But ONNX Runtime has to be told that a loop's counter and its condition are scalars.
    for (int i = 0; i < std::min(graph.inputs_size(), 2); ++i) {
      describe(*graph.mutable_inputs(i)->mutable_type(),
               {"", {}, i == 0 ? DType::int64 : DType::bool_})
          .mutable_shape();
    }
    for (const OnnxNode& node : branch.nodes) add_node(graph, node);
    for (const OnnxValue result : branch.results)
      graph.add_outputs()->set_name(names_.at(result.id));
  }

  void add_node(proto::Graph& graph, const OnnxNode& node) {
    proto::Node& message = *graph.add_nodes();
    const std::size_t dot = node.op.rfind('.');
    message.set_op(node.op.substr(dot + 1));
    if (dot != std::string::npos) message.set_domain(*domains.insert(node.op.substr(0, dot)).first);
    message.set_name(taken_.take(stem_of(node)));
    for (const OnnxValue input : node.inputs) message.add_inputs(input ? names_.at(input.id) : "");
    for (const OnnxValue output : node.outputs) {
      std::string& name = names_[output.id];
      if (name.empty())
        name = node.outputs.size() == 1 ? message.name() : taken_.take(message.name());
      message.add_outputs(name);
    }
    for (const Field& field : node.fields) {
      if (field.name.starts_with(marks::prefix)) {
        add_entry(*message.mutable_metadata(), field.name, "1");
      } else {
        add_attribute(*message.add_attributes(), field);
      }
    }
  }

  void add_output(const Port& output, const GraphBuilder& builder) {
    declare(*graph_.add_outputs(), output);
    const std::string& source = names_.at(output.value.id);
    const auto has_its_name = [&](const Port& input) {
      return input.spec.name == output.spec.name;
    };
    if (const auto input = std::ranges::find_if(builder.inputs, has_its_name);
        input != builder.inputs.end() && input->value != output.value) {
      fail("cannot save a model in which \"{}\" names both an input and an output",
           output.spec.name);
    }
    if (source == output.spec.name) return;
    proto::Node& message = *graph_.add_nodes();
    message.set_op("Identity");
    message.add_inputs(source);
    message.add_outputs(output.spec.name);
  }

  proto::Graph& graph_;
  DataFile* data_;
  std::map<std::size_t, std::string> names_;
  UniqueNames taken_;
};

}  // namespace

void write_file(const GraphBuilder& builder, const Metadata& metadata,
                const std::filesystem::path& path, std::size_t most_inline_bytes) {
  OutputFile file(path);
  std::optional<DataFile> data;
  if (stored_bytes(builder) > most_inline_bytes) data.emplace(path);
  proto::Model model;
  model.set_ir_version(ir_version_for(builder.opset));
  model.set_producer(std::string(marks::producer));
  const auto add_opset = [&](const std::string& domain, std::int64_t version) {
    proto::Opset& opset = *model.add_opsets();
    opset.set_domain(domain);
    opset.set_version(version);
  };
  add_opset("", builder.opset);
  for (const auto& [key, value] : metadata) add_entry(*model.mutable_metadata(), key, value);
  Encoder encoder(*model.mutable_graph(), data ? &*data : nullptr);
  encoder.encode(builder);
  for (const std::string& domain : encoder.domains) add_opset(domain, 1);
  std::string bytes;
  if (!model.SerializeToString(&bytes))
    fail("cannot save {}: its graph is above 2 GiB", path.string());
  file.write(as_bytes(bytes));
  data ? data->commit_with(file) : file.commit();
}

}  // namespace plait::onnx
