#include "classes.hpp"

#include <algorithm>

#include "commands.hpp"

namespace plait::cli {

Labels labels_for(const Model& model, const Arguments& arguments) {
  return arguments.labels.empty() ? model.labels() : load_labels(arguments.labels);
}

void check_labels(const Labels& labels, std::int64_t classes, const Arguments& arguments) {
  if (labels.empty() || std::ssize(labels) == classes) return;
  fail("{} has {} names, but the model gives {} classes",
       arguments.labels.empty() ? arguments.model : arguments.labels, labels.size(), classes);
}

std::optional<std::int64_t> class_count(const TensorSpec& output) {
  const Shape shape = output.shape.value_or(Shape());
  if (!is_floating(output.dtype) || shape.empty() || shape.front() == 0) return std::nullopt;
  const auto classes = shape.begin() + (shape.size() == 1 ? 0 : 1);
  const bool ends_there =
      std::all_of(classes + 1, shape.end(), [](auto size) { return size == 1; });
  return *classes > 0 && ends_there ? std::optional(*classes) : std::nullopt;
}

}  // namespace plait::cli
