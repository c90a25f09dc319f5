// Parses an ONNX file.
#include "formats/onnx/file.hpp"

#include <limits>

#include "formats/onnx/skeleton.hpp"

namespace plait::onnx {

proto::Model parse_model(Bytes bytes) {
  if (!recognize(bytes).empty()) fail_format(bytes, "an ONNX model");
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail("it is not an ONNX model, which above 2 GiB must keep its weights as external data");
  }
  proto::Model model;
  const std::optional<std::string> skeleton = skeleton_of(bytes);
  // The opsets follow the graph, so a file that is truncated right after its graph has none.
  if (!skeleton || !model.ParseFromString(*skeleton) || !model.has_graph() ||
      model.opsets().empty()) {
    fail("it is not a whole ONNX model: it is truncated, damaged or in another format");
  }
  return model;
}

std::string op_of(const proto::Node& node) {
  return is_standard(node.domain()) ? node.op() : fmt::format("{}.{}", node.domain(), node.op());
}

const std::string& name_of(const proto::Node& node) {
  return node.name().empty() && !node.outputs().empty() ? node.outputs(0) : node.name();
}

std::int64_t opset_of(const proto::Node& node, const proto::Model& model) {
  const bool standard = is_standard(node.domain());
  for (const proto::Opset& opset : model.opsets()) {
    const bool matches = standard ? is_standard(opset.domain()) : opset.domain() == node.domain();
    if (matches && opset.version() > 0) return opset.version();
  }
  // Some optimisers add ops of their own, and forget to declare them.
  if (!standard) return 1;
  fail("the model does not declare a version of the standard operator set");
}

}  // namespace plait::onnx
