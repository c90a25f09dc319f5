// plait eval: measures top-1 and top-5 accuracy on images sorted into one folder per class.
#include <algorithm>

#include "classes.hpp"
#include "commands.hpp"
#include "folders.hpp"
#include "plait/plait.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

/// Used when the model's batch size is dynamic. A larger batch gains little, and costs memory.
constexpr std::int64_t default_batch_size = 16;

/// Returns [images, classes] scores on the CPU. A short batch is padded up to `batch_size`.
Tensor classify(const Model& model, Tensor images, std::int64_t batch_size) {
  const std::int64_t count = images.shape(0);
  if (count < batch_size) images = pad(images, {0, 0, 0, 0, 0, 0, 0, batch_size - count});
  const Tensor scores = model.call({images.astype(model.inputs().front().dtype)}).front();
  if (class_count(spec_of("", scores)).value_or(0) < 2) {
    fail("the model's first output is {}, not [batch, classes]", to_string(scores.shape()));
  }
  return slice(scores.to(Device()).reshape({images.shape(0), -1}), 0, count);
}

}  // namespace

void evaluate_folder(const Arguments& arguments) {
  const NoGrad no_grad;
  const Model model = load_model(arguments);
  if (model.inputs().size() != 1)
    fail("the model has {} inputs, but a classifier of images has one", model.inputs().size());
  const TensorSpec& input = model.inputs().front();
  const ImageRecipe recipe = image_recipe(model, input, arguments);
  if (!recipe.has_size()) fail("the model takes images of any size: choose one with --size");
  const std::int64_t fixed_batch = input.shape ? input.shape->front() : unknown_dim;

  ImageFolderOptions options{.preprocess = recipe.options, .channels = recipe.channels};
  const Dataset listed = image_folder(arguments.folder, options);
  const std::int64_t classes = classify(model, listed.read(Shape{0}).front(), fixed_batch).shape(1);
  const Labels labels = labels_for(model, arguments);
  check_labels(labels, classes, arguments);
  const auto [folders, matched_by] = match_folders(listed.classes(), labels, classes);
  options.classes = folders;

  std::int64_t top1_hits = 0;
  std::int64_t top5_hits = 0;
  const DataLoader loader(image_folder(arguments.folder, options),
                          {.batch_size = fixed_batch > 0 ? fixed_batch : default_batch_size,
                           .shuffle = false,
                           .augment = false});
  for (const Tensors& batch : loader) {
    const Tensor scores = classify(model, batch[0], fixed_batch);
    // NaN would rank first.
    if (any(isnan(scores)).item<bool>())
      fail("the model gives NaN as a score, so it has no accuracy");
    const Tensor hits = topk(scores, std::min<std::int64_t>(default_top, classes)).indices ==
                        expand_dims(batch[1], 1);
    top1_hits += sum(slice(hits, 0, 1, {.axes = 1})).item<std::int64_t>();
    top5_hits += sum(hits).item<std::int64_t>();
  }

  Report report(model, arguments);
  report["images"] = listed.size();
  report["preprocessing"] = recipe.as_flags();
  report["folders_matched_by"] = matched_by;
  std::vector<Row> rows{{"Images", fmt::format("{} in {} folders, matched to classes by {}",
                                               listed.size(), listed.classes().size(), matched_by)},
                        {"Applied", recipe.as_flags()}};
  for (const auto& [top, correct] : {std::pair{1, top1_hits}, {default_top, top5_hits}}) {
    const double share = static_cast<double>(correct) / static_cast<double>(listed.size());
    report[fmt::format("top{}", top).c_str()] = share;
    rows.push_back({fmt::format("Top-{}", top), fmt::format("{:.2f}%", 100 * share)});
  }
  report.add_section("", rows);
  report.print(arguments);
}

}  // namespace plait::cli
