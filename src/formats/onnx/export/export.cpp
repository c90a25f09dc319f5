// Chooses how to export a model's dynamic sizes.
#include "formats/onnx/export/export.hpp"

#include <fmt/format.h>

#include "formats/common/exporting.hpp"
#include "formats/onnx/export/row.hpp"
#include "formats/onnx/export/training.hpp"
#include "formats/onnx/export/trials.hpp"
#include "model/specs.hpp"

namespace plait::onnx {
namespace {

ModelDefinition with_pins(ModelDefinition model, const ShapeMap& shapes) {
  model.inputs = pinned(model.inputs, shapes);
  if (!shapes.empty()) model.graph = replayed(model.graph, model.inputs);
  return model;
}

/// Exports the model from its replays at the sample batch sizes. All its dynamic sizes are then
/// treated as one batch size.
std::optional<GraphBuilder> from_samples(const ModelDefinition& model,
                                         const std::vector<Dag>& samples) {
  std::vector<GraphBuilder> drafts;
  for (const Dag& sample : samples) {
    Translator translator(model, sample);
    if (!translator.problems().empty()) return std::nullopt;
    drafts.push_back(std::move(translator.builder));
  }
  const UntracedScope on_constants;
  return open_batch(drafts, std::ranges::find_if(model.inputs, is_open) - model.inputs.begin());
}

/// Gives output `i` the sizes on which the samples agree, and marks the axes that equal the batch
/// size.
void describe_by_samples(Port& port, std::size_t i, const std::vector<Dag>& samples,
                         bool has_one_batch) {
  const Type& first = samples.front().outputs[i].node().type;
  const auto is_like_first = [&](const Dag& sample) {
    const Type& type = sample.outputs[i].node().type;
    return type.ranked && type.shape.size() == first.shape.size();
  };
  if (!std::ranges::all_of(samples, is_like_first)) return;
  Shape& shape = port.spec.shape.emplace(first.shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto size = [&](const Dag& sample) { return sample.outputs[i].shape(axis); };
    if (std::ranges::count(samples, shape[axis], size) == std::ssize(samples)) continue;
    shape[axis] = unknown_dim;
    if (has_one_batch && std::ranges::equal(samples, sample_batches, {}, size)) {
      port.batch_axes.push_back(axis);
    }
  }
}

/// ONNX requires the rank of each output. The shape that the model's source file declared is often
/// stale.
void describe_output(Port& port, std::size_t i, const ModelDefinition& model) {
  const Type& type = model.graph.outputs[i].node().type;
  std::optional<Shape>& shape = port.spec.shape;
  if (type.is_static()) {
    shape = type.shape;
  } else if (const auto rank = type.ranked ? type.shape.size() : trial_rank(model, i);
             rank && (!shape || shape->size() != rank)) {
    shape = type.ranked ? type.shape : Shape(*rank, unknown_dim);
  }
}

GraphBuilder build_graph(const ModelDefinition& model) {
  const Trace recording(Trace::Mode::deferred);
  Translator translator(model, model.graph);
  const std::vector<std::string> problems = translator.problems();
  const std::vector<Dag> samples = batch_samples(model);
  std::optional<GraphBuilder> builder;
  if (problems.empty()) {
    builder = std::move(translator.builder);
  } else if (!samples.empty()) {
    builder = from_samples(model, samples);
  }
  if (!builder) {
    fail("it uses what plait cannot write as ONNX:\n  {}{}", fmt::join(problems, "\n  "),
         translator.lacks_sizes() ? "\nPin the sizes of its inputs with the option `shapes`." : "");
  }

  const bool has_one_batch = !problems.empty() || std::ranges::count_if(model.inputs, is_open) == 1;
  for (Port& input : builder->inputs) input.batch_axes = has_one_batch ? Integers{0} : Integers();
  for (std::size_t i = 0; i < builder->outputs.size(); ++i) {
    describe_output(builder->outputs[i], i, model);
    if (!samples.empty()) describe_by_samples(builder->outputs[i], i, samples, has_one_batch);
  }
  return std::move(*builder);
}

}  // namespace

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options, std::size_t most_inline_bytes) {
  const GraphBuilder builder = for_saving(path, [&] {
    ModelDefinition source = with_pins(model, options.shapes);
    if (trains_by_another_graph(model))
      source.unsupported_in_training.emplace_back(
          "steps that only training takes, which ONNX cannot hold");
    source.graph = with_ranks(source);
    return build_graph(source);
  });
  write_file(builder, model.metadata, path, most_inline_bytes);
}

}  // namespace plait::onnx
