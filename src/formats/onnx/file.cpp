// Parses an ONNX file. Protobuf copies all the bytes that it parses, and most of a model's bytes
// are weights. So it is given a skeleton: a copy of the model in which the raw data of the main
// graph's large initializers is replaced by its position in the file.
#include "formats/onnx/file.hpp"

#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <limits>

namespace plait::onnx {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr std::array<int, 3> path_to_raw{proto::Model::kGraphFieldNumber,
                                         proto::Graph::kInitializersFieldNumber,
                                         proto::Tensor::kRawFieldNumber};
constexpr std::uint32_t least_left_out = 4096;

void append_number(std::uint32_t number, std::string& out) {
  constexpr std::size_t longest = 5;
  std::array<std::uint8_t, longest> code{};
  out.append(code.data(), CodedOutputStream::WriteVarint32ToArray(number, code.data()));
}

/// Appends `message` without its large raw data. It is at `depth` along path_to_raw, in a model
/// that starts at `origin`. Returns false if it is malformed.
bool append_without_raw(std::string_view message, std::size_t depth, const char* origin,
                        std::string& out) {
  CodedInputStream in(reinterpret_cast<const std::uint8_t*>(message.data()),
                      static_cast<int>(message.size()));
  const std::uint32_t wanted =
      WireFormatLite::MakeTag(path_to_raw[depth], WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  while (!in.ExpectAtEnd()) {
    const int start = in.CurrentPosition();
    const std::uint32_t tag = in.ReadTag();
    std::uint32_t size = 0;
    if (!(tag == wanted ? in.ReadVarint32(&size) && in.Skip(static_cast<int>(size))
                        : WireFormatLite::SkipField(&in, tag)))
      return false;
    const std::string_view field = message.substr(start, in.CurrentPosition() - start);
    const std::string_view contents = field.substr(field.size() - size);
    if (size < least_left_out) {
      out += field;
    } else if (depth + 1 == path_to_raw.size()) {
      proto::Tensor place;
      place.set_raw_start(contents.data() - origin);
      place.set_raw_size(size);
      place.AppendToString(&out);
    } else {
      std::string inner;
      if (!append_without_raw(contents, depth + 1, origin, inner)) return false;
      append_number(tag, out);
      append_number(inner.size(), out);
      out += inner;
    }
  }
  return true;
}

}  // namespace

proto::Model parse_model(Bytes bytes) {
  if (!recognize(bytes).empty()) fail_format(bytes, "an ONNX model");
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail("it is not an ONNX model, which above 2 GiB must keep its weights as external data");
  }
  proto::Model model;
  const std::string_view message = as_text(bytes);
  std::string skeleton;
  // The opsets follow the graph, so a file that is truncated right after its graph has none.
  if (!append_without_raw(message, 0, std::data(message), skeleton) ||
      !model.ParseFromString(skeleton) || !model.has_graph() || model.opsets().empty()) {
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
