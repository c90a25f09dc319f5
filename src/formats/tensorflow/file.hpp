// TensorFlow's graph files, in their binary and their text form.
#pragma once

#include <string>
#include <vector>

#include "formats/common/file.hpp"
#include "tensorflow/schema.pb.h"

namespace plait::tensorflow {

using NodeDefs = google::protobuf::RepeatedPtrField<proto::NodeDef>;

struct File {
  /// For a plain GraphDef, only `graph_def` is set.
  proto::MetaGraphDef meta;
  bool is_saved_model = false;
};

/// `tags` choose among the graphs of a SavedModel.
File parse(Bytes bytes, const std::vector<std::string>& tags);

/// Writes the text form if the suffix is .pbtxt. It replaces the file atomically.
void write_graph(const proto::GraphDef& graph, const std::filesystem::path& path);

/// Null if the node has none of this name.
const proto::AttrValue* find_attribute(const proto::NodeDef& node, std::string_view name);
/// Adds an attribute, and returns its value for the caller to set.
proto::AttrValue& add_attribute(proto::NodeDef& node, std::string_view name);

/// An entry of NodeDef::input(): "^node", "node", "node:1", or in a function "node:output:1".
struct Reference {
  explicit Reference(std::string_view text);

  bool is_control = false;
  std::string_view node;
  std::string_view output;
  std::size_t index = 0;
};

/// The attribute that keeps a node's plait name, if that is not a valid name in TensorFlow.
inline constexpr std::string_view own_name_attribute = "_plait_name";

}  // namespace plait::tensorflow
