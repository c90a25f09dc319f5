// Which class each folder of pictures stands for.
#pragma once

#include "classes.hpp"

namespace plait::cli {

struct FolderMatch {
  /// For each class, the name of its folder. It is empty if the class has none.
  Labels folders;
  /// "name", "index" or "order".
  std::string rule;
};

/// `folders` are sorted, and `labels` may be empty. Throws, naming the doubt, rather than guess.
FolderMatch match_folders(const Labels& folders, const Labels& labels, std::int64_t classes);

}  // namespace plait::cli
