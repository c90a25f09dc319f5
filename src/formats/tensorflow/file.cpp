#include "formats/tensorflow/file.hpp"

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "formats/tensorflow/import.hpp"

namespace plait::tensorflow {
namespace {

namespace protobuf = google::protobuf;

constexpr std::size_t most_bytes = std::numeric_limits<int>::max();

enum class Kind : std::uint8_t { none, graph, meta_graph, saved_model };

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

/// Tells the kind of a text-format file by the name of its first field.
Kind kind_of_text(std::string_view text) {
  const auto skip = [&](std::size_t count) { text.remove_prefix(std::min(count, text.size())); };
  text = without_mark(text);
  for (skip(text.find_first_not_of(" \t\r\n")); text.starts_with('#');
       skip(text.find_first_not_of(" \t\r\n")))
    skip(text.find('\n'));
  const std::string_view field = text.substr(0, text.find_first_of(" \t\r\n:{<"));
  if (field == "node" || field == "library" || field == "versions") return Kind::graph;
  if (field == "meta_info_def" || field == "graph_def") return Kind::meta_graph;
  const bool is_saved_model = field == "saved_model_schema_version" || field == "meta_graphs";
  return is_saved_model ? Kind::saved_model : Kind::none;
}

struct FirstError : protobuf::io::ErrorCollector {
  void AddError(int line, int /*column*/, const std::string& what) override {
    if (message.empty()) message = fmt::format("line {}: {}", line + 1, what);
  }
  std::string message;
};

void parse_text(std::string_view text, protobuf::Message& message) {
  constexpr int deepest = 100;
  text = without_mark(text);
  protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(deepest);
  parser.RecordErrorsTo(&error);
  if (!parser.Parse(&stream, &message)) throw Error(error.message);
}

bool has_nodes(const proto::GraphDef& graph) {
  return !graph.node().empty() &&
         std::ranges::none_of(graph.node(), &std::string::empty, &proto::NodeDef::op);
}

/// A SavedModel starts with its schema version, 1, and then its first graph.
bool starts_as_saved_model(Bytes bytes) { return as_text(bytes).starts_with("\x08\x01\x12"); }

proto::MetaGraphDef meta_graph_for(proto::SavedModel model, const std::vector<std::string>& tags) {
  if (model.meta_graphs().empty()) fail("the SavedModel has no graph");
  const std::vector wanted = tags.empty() ? std::vector<std::string>{"serve"} : tags;
  std::vector<std::string> others;
  for (proto::MetaGraphDef& meta : *model.mutable_meta_graphs()) {
    const auto& own = meta.meta_info_def().tags();
    if (std::ranges::is_permutation(own, wanted)) return std::move(meta);
    others.push_back(fmt::format("[{}]", fmt::join(own, ", ")));
  }
  if (tags.empty()) return std::move(*model.mutable_meta_graphs(0));
  fail("it has no graph with the tags [{}], but only {}", fmt::join(tags, ", "),
       fmt::join(others, ", "));
}

}  // namespace

// An ONNX model starts with a number. A GraphDef or a MetaGraphDef starts with a message in field 1
// or 2.
bool is_model(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  return kind_of_text(text) != Kind::none || starts_as_saved_model(bytes) ||
         (recognize(bytes).empty() && (text.starts_with('\x0a') || text.starts_with('\x12')));
}

File parse(Bytes bytes, const std::vector<std::string>& tags) {
  if (!is_model(bytes)) fail_format(bytes, "a graph of TensorFlow");
  if (bytes.size() > most_bytes) fail("it is above the 2 GiB that a graph of TensorFlow can have");
  const auto is_binary = [&](protobuf::Message& message) {
    return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  };
  File file;
  proto::SavedModel model;
  const Kind kind = kind_of_text(as_text(bytes));
  if (kind == Kind::graph) {
    parse_text(as_text(bytes), *file.meta.mutable_graph_def());
  } else if (kind == Kind::meta_graph) {
    parse_text(as_text(bytes), file.meta);
  } else if (kind == Kind::saved_model || (starts_as_saved_model(bytes) && is_binary(model))) {
    if (kind == Kind::saved_model) parse_text(as_text(bytes), model);
    file = {meta_graph_for(std::move(model), tags), true};
  } else if (!is_binary(file.meta) || !has_nodes(file.meta.graph_def())) {
    file.meta.Clear();
    if (!is_binary(*file.meta.mutable_graph_def()) || !has_nodes(file.meta.graph_def()))
      fail("it is not a whole graph of TensorFlow: it is truncated, damaged or in another format");
  }
  // Some writers give a node the name of its output.
  for (proto::NodeDef& node : *file.meta.mutable_graph_def()->mutable_node()) {
    if (node.name().ends_with(":0")) node.mutable_name()->resize(node.name().size() - 2);
  }
  return file;
}

void write_graph(const proto::GraphDef& graph, const std::filesystem::path& path) {
  if (graph.ByteSizeLong() > most_bytes)
    fail("cannot save {}: a graph of TensorFlow cannot be above 2 GiB", path.string());
  std::string contents;
  if (suffix_of(path) == ".pbtxt") {
    protobuf::TextFormat::PrintToString(graph, &contents);
  } else {
    contents = graph.SerializeAsString();
  }
  replace_file(path, as_bytes(contents));
}

const proto::AttrValue* find_attribute(const proto::NodeDef& node, std::string_view name) {
  const auto found = std::ranges::find(node.attr(), name, &proto::NodeDef::Attr::key);
  return found != node.attr().end() ? &found->value() : nullptr;
}

proto::AttrValue& add_attribute(proto::NodeDef& node, std::string_view name) {
  proto::NodeDef::Attr& attribute = *node.add_attr();
  attribute.set_key(std::string(name));
  return *attribute.mutable_value();
}

Reference::Reference(std::string_view text) : is_control(text.starts_with('^')) {
  text.remove_prefix(is_control ? 1 : 0);
  node = text.substr(0, text.find(':'));
  if (node.size() == text.size()) return;
  const std::size_t last = text.rfind(':');
  if (last > node.size()) output = text.substr(node.size() + 1, last - node.size() - 1);
  if (std::from_chars(text.begin() + last + 1, text.end(), index).ec != std::errc())
    output = text.substr(last + 1);
}

}  // namespace plait::tensorflow
