// Passes a model or a graph to the exporter for the file's suffix, and saves a Session's variables.
#include "formats/common/exporting.hpp"
#include "formats/common/file.hpp"
#include "formats/common/saved_generation.hpp"
#include "formats/onnx/export/export.hpp"
#include "formats/reports/diagram.hpp"
#include "formats/tensorflow/export/export.hpp"
#include "formats/tosa/export.hpp"
#include "plait/io.hpp"
#include "plait/session.hpp"

namespace plait {
namespace {

bool is_graph_def(std::string_view suffix) { return suffix == ".pb" || suffix == ".pbtxt"; }
bool is_picture(std::string_view suffix) { return suffix == ".graphml" || suffix == ".dot"; }

template <class Source, class Options>
void save_picture(const Source& source, const std::filesystem::path& path, const Options& options) {
  const Diagram diagram = for_saving(path, [&] { return diagram_of(source, options); });
  replace_file(path, as_bytes(suffix_of(path) == ".dot" ? to_dot(diagram) : to_graphml(diagram)));
}

}  // namespace

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const std::string suffix = suffix_of(path);
  if (suffix == ".onnx") return onnx::export_model(as_saved_decoder(definition()), path, options);
  if (suffix == ".mlir") return tosa::export_model(definition(), path, options);
  if (suffix == ".safetensors")
    return save_safetensors(path, state_dict(), {.metadata = metadata()});
  if (is_graph_def(suffix)) return tensorflow::export_model(definition(), path, options);
  if (is_picture(suffix)) return save_picture(definition(), path, options);
  fail(
      "cannot save {}: its name must end in .onnx, .mlir, .pb, .pbtxt, .graphml, .dot or "
      ".safetensors",
      path.string());
}

void Graph::save(const std::filesystem::path& path, const GraphSaveOptions& options) const {
  const std::string suffix = suffix_of(path);
  if (is_graph_def(suffix)) return tensorflow::export_graph(*this, path, options);
  if (is_picture(suffix)) return save_picture(*this, path, options);
  fail(
      "cannot save {}: its name must end in .pb, .pbtxt, .graphml or .dot. For other formats, "
      "freeze() a part of the graph",
      path.string());
}

void Session::save(const std::filesystem::path& path, const Tensors& variables) const {
  save_safetensors(path, values_by_name(variables));
}

}  // namespace plait
