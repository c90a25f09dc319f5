// The classes of a classifier, and their names.
#pragma once

#include "arguments.hpp"

namespace plait::cli {

using Labels = std::vector<std::string>;

inline constexpr int default_top = 5;

/// The class names from --labels, or else from the model's metadata. May be empty.
Labels labels_for(const Model& model, const Arguments& arguments);
/// Throws unless `labels` is empty or has one name for each class.
void check_labels(const Labels& labels, std::int64_t classes, const Arguments& arguments);

/// The number of classes, if `output` is [classes], [batch, classes] or [batch, classes, 1, 1].
std::optional<std::int64_t> class_count(const TensorSpec& output);

}  // namespace plait::cli
