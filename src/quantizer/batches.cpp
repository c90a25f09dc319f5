// The calibration data as batches.
#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "formats/image/folders.hpp"
#include "ops/support.hpp"
#include "quantizer/calibration.hpp"

namespace plait::quantizer {
namespace {

/// A larger batch is no faster, and takes more memory.
constexpr std::int64_t usual_batch = 8;

/// The size of axis 0 that the model takes.
std::int64_t batch_size_of(const TensorSpec& spec) {
  const bool is_fixed = spec.shape && !spec.shape->empty() && spec.shape->front() > 0;
  return is_fixed ? spec.shape->front() : usual_batch;
}

/// Cuts many samples into batches. If the batch size is fixed, the last starts over to fill itself.
void add_batches(const Tensors& given, const ModelDefinition& model, Batches& batches) {
  const auto length_of = [](const Tensor& x) {
    return x.defined() && !is_sequence(x) && x.ndim() > 0 ? x.shape(0) : 0;
  };
  const std::int64_t count =
      given.empty() || given.size() != model.inputs.size() ? 0 : length_of(given.front());
  const std::int64_t size = count > 0 ? batch_size_of(model.inputs.front()) : 0;
  const bool is_fixed = count > 0 && model.inputs.front().shape &&
                        !model.inputs.front().shape->empty() &&
                        model.inputs.front().shape->front() == size;
  const auto has_samples = [&](const Tensor& x, const TensorSpec& spec) {
    return length_of(x) == count && batch_size_of(spec) == size &&
           (!spec.shape || x.ndim() == std::ssize(*spec.shape));
  };
  if (count == 0 || (!is_fixed && count <= 4 * size) ||
      !std::ranges::equal(given, model.inputs, has_samples)) {
    batches.push_back(checked_inputs(model, given));
    return;
  }
  for (std::int64_t first = 0; first < count; first += size) {
    const std::int64_t last = is_fixed ? first + size : std::min(first + size, count);
    Tensors part;
    for (const Tensor& x : given)
      part.push_back(take(x, remainder(arange(first, last), count).to(x.device())));
    batches.push_back(checked_inputs(model, part));
  }
}

Tensor read_pictures(const Model& model, const std::filesystem::path& folder) {
  // Ranges hardly change with more.
  constexpr std::size_t most_pictures = 256;
  const std::vector<std::filesystem::path> files = pictures_in(folder);
  if (files.empty()) fail("there are no pictures in {}", folder.string());
  const TensorSpec& spec = model.inputs().front();
  const Shape shape = spec.shape.value_or(Shape(4, unknown_dim));
  if (model.inputs().size() != 1 || shape.size() != 4)
    fail("pictures can calibrate only a model whose one input is a batch of images");
  std::optional<PreprocessOptions> options = model.preprocessing();
  if (!options)
    fail("the model does not say how to convert a picture; set its `preprocessing` first");
  const bool is_nhwc = options->layout == ImageLayout::nhwc;
  if (const Shape size{shape[is_nhwc ? 1 : 2], shape[is_nhwc ? 2 : 3]};
      element_count(size) != unknown_dim)
    options->size = size;
  if (options->size.values().empty())
    fail("the model takes images of any size, so its `preprocessing` needs a size");
  const std::size_t count = std::min(files.size(), most_pictures);
  Tensors images;
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor image = load_image(files[i * files.size() / count],
                                    {.channels = shape[is_nhwc ? 3 : 1] == 1 ? 1 : 3});
    images.push_back(astype(preprocess(image, *options), spec.dtype));
  }
  return concat(images);
}

}  // namespace

Batches calibration_batches(const Model& model, const QuantizeModelOptions& options) try {
  Batches batches;
  for (const Tensors& given : options.calibration) add_batches(given, model.definition(), batches);
  if (options.calibration_folder.empty()) return batches;
  if (model.inputs().empty()) fail("the model has no input");
  add_batches({read_pictures(model, options.calibration_folder)}, model.definition(), batches);
  return batches;
} catch (const Error& error) {
  fail("quantize_model: cannot use the calibration data: {}", error.what());
}

}  // namespace plait::quantizer
