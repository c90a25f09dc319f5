// The classes of a classifier, and their names.
#pragma once

#include "arguments.hpp"

namespace plait::cli {

using Labels = std::vector<std::string>;

inline constexpr int default_top = 5;

/// The class names of --labels, or else those that the model carries, if any.
Labels labels_for(const Model& model, const Arguments& arguments);
/// Throws unless there are no labels, or one for each class.
void check_labels(const Labels& labels, std::int64_t classes, const Arguments& arguments);

/// The number of classes, if `output` is [classes], [batch, classes] or [batch, classes, 1, 1].
std::optional<std::int64_t> class_count(const TensorSpec& output);

}  // namespace plait::cli
