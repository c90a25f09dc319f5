#include "formats/onnx/export/data_file.hpp"

#include <system_error>

#include "core/tensor/layout.hpp"
#include "formats/common/elements.hpp"

namespace plait::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".data";
/// Each tensor is page-aligned, so that a runtime can map it.
constexpr std::size_t page_bytes = 4096;

std::set<std::string> locations_in(const fs::path& path) try {
  // Opening a pipe would block until it has a writer.
  if (std::error_code unseen; !fs::is_regular_file(path, unseen)) return {};
  std::set<std::string> locations;
  const auto note = [&](const proto::Tensor& tensor) {
    for (const proto::Entry& entry : tensor.external()) {
      if (entry.key() == "location") locations.insert(fs::path(entry.value()).lexically_normal());
    }
  };
  const proto::Model model = parse_model(InputFile(path).bytes());
  for_each_graph(model.graph(), [&](const proto::Graph& graph) {
    std::ranges::for_each(graph.initializers(), note);
    for (const proto::Node& node : graph.nodes())
      std::ranges::for_each(node.attributes(), note, &proto::Attribute::tensor);
  });
  return locations;
} catch (const Error&) {
  // A file that is not a model has no external data.
  return {};
}

/// The first free name of NAME.data, NAME.1.data, and so on. An existing file that is not in `used`
/// may belong to another model, so it is skipped too.
fs::path free_path(const fs::path& model, const std::set<std::string>& used) {
  fs::path path = fs::path(model) += suffix;
  std::error_code unseen;
  for (int i = 1; used.contains(path.filename()) || fs::exists(fs::symlink_status(path, unseen));
       ++i)
    path = fmt::format("{}.{}{}", model.string(), i, suffix);
  return path;
}

}  // namespace

DataFile::DataFile(fs::path model)
    : model_(std::move(model)),
      old_(locations_in(model_)),
      path_(free_path(model_, old_)),
      file_(path_) {}

void DataFile::add(const Tensor& x, proto::Tensor& message) {
  const std::size_t bytes = byte_size(x.dtype(), x.size());
  message.set_is_external(true);
  add_entry(*message.mutable_external(), "location", path_.filename().string());
  add_entry(*message.mutable_external(), "offset", std::to_string(bytes_));
  add_entry(*message.mutable_external(), "length", std::to_string(bytes));
  write_elements(x, file_);
  const std::string gap((page_bytes - (bytes % page_bytes)) % page_bytes, '\0');
  file_.write(as_bytes(gap));
  bytes_ += bytes + gap.size();
}

void DataFile::commit_with(OutputFile& model) {
  std::error_code ignored;
  file_.commit();
  try {
    model.commit();
  } catch (const Error&) {
    fs::remove(path_, ignored);
    throw;
  }
  // Data that is not named after the model may be shared with another model, so it is kept.
  const std::string stem = model_.filename().string() + '.';
  for (const std::string& name : old_) {
    if (name.starts_with(stem) && name.ends_with(suffix) && !fs::path(name).has_parent_path())
      fs::remove(model_.parent_path() / name, ignored);
  }
}

}  // namespace plait::onnx
