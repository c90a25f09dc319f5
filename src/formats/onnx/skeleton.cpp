#include "formats/onnx/skeleton.hpp"

#include <google/protobuf/wire_format_lite.h>

#include <array>

#include "onnx/schema.pb.h"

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

std::optional<std::string> skeleton_of(Bytes model) {
  const std::string_view message = as_text(model);
  std::string skeleton;
  if (!append_without_raw(message, 0, std::data(message), skeleton)) return std::nullopt;
  return skeleton;
}

}  // namespace plait::onnx
