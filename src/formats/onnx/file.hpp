// An ONNX file: its messages, and the tensors that they contain or point to.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <unordered_set>

#include "formats/common/allowance.hpp"
#include "formats/common/file.hpp"
#include "onnx/schema.pb.h"
#include "plait/tensor.hpp"

namespace plait::onnx {

/// Throws, saying why, unless the bytes are a complete ONNX model. Large weights are not copied out
/// of `bytes`.
proto::Model parse_model(Bytes bytes);

/// Whether `domain` names the standard operator set.
inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }
/// The node's op, as Node::op() names it.
std::string op_of(const proto::Node& node);
/// The node's name, or else that of its first output.
const std::string& name_of(const proto::Node& node);
/// The version of the node's operator set. Throws if the model declares none.
std::int64_t opset_of(const proto::Node& node, const proto::Model& model);

/// The value under `key` in a message's metadata, or an empty string.
std::string_view metadata_of(const auto& message, std::string_view key) {
  const auto found = std::ranges::find(message.metadata(), key, &proto::Entry::key);
  return found == message.metadata().end() ? std::string_view() : found->value();
}

/// Calls `visit` on the graph and on all its subgraphs.
void for_each_graph(const proto::Graph& graph, const auto& visit) {
  visit(graph);
  for (const proto::Node& node : graph.nodes()) {
    for (const proto::Attribute& attribute : node.attributes()) {
      if (attribute.has_graph()) for_each_graph(attribute.graph(), visit);
    }
  }
}

/// Replaces each call of one of the model's own functions by that function's nodes.
void inline_functions(proto::Model& model, std::size_t file_bytes);
/// The BatchNormalization and Dropout nodes that do not follow the model's mode. Call it before
/// TensorReader::take() frees the tensors.
std::unordered_set<const proto::Node*> pinned_nodes(const proto::Model& model);

/// Reads the tensors of one model.
class TensorReader {
 public:
  /// `bytes` are those that were parsed. `model` is the model's path, or empty if it has none.
  TensorReader(Bytes bytes, std::filesystem::path model)
      : bytes_(bytes),
        model_(std::move(model)),
        room_(Allowance::for_file(bytes.size(), least_tensor_bytes, "its tensors")) {}

  /// Frees the message's bytes, so each message can be read only once.
  Tensor take(proto::Tensor& message);
  /// Replaces the sparse tensors in the graph and in its subgraphs by dense ones.
  void densify(proto::Graph& graph);

 private:
  struct ExternalFile {
    explicit ExternalFile(const std::filesystem::path& path)
        : file(path),
          room(Allowance::for_file(file.bytes().size(), least_tensor_bytes, "its tensors")) {}

    InputFile file;
    /// Limits how much memory overlapping tensors can take.
    Allowance room;
  };

  Tensor read(proto::Tensor& message);
  proto::Tensor dense(proto::SparseTensor& sparse);
  ExternalFile& external_file(const std::string& location);

  Bytes bytes_;
  std::filesystem::path model_;
  std::map<std::string, ExternalFile> files_;
  /// Limits the memory of sparse tensors, and of tensors that overlap in the model file.
  Allowance room_;
};

}  // namespace plait::onnx
