// Matches the image folders of `plait eval` to the model's classes.
#pragma once

#include "classes.hpp"

namespace plait::cli {

struct FolderMatch {
  /// The folder name of each class, or an empty string if the class has no folder.
  Labels folders;
  /// The rule that matched: "name", "index" or "order".
  std::string rule;
};

/// `folders` are sorted, and `labels` may be empty. Throws if the match is ambiguous.
FolderMatch match_folders(const Labels& folders, const Labels& labels, std::int64_t classes);

}  // namespace plait::cli
