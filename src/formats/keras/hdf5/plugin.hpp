// The contract with the plug-in that reads HDF5.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/common/file.hpp"
#include "plait/tensor.hpp"

namespace plait::hdf5 {

struct Dataset {
  /// Empty unless the dataset holds little-endian numbers.
  std::optional<DType> dtype;
  Shape shape;
  /// Where its elements start in the file. If they are not contiguous there, `elements` holds a
  /// copy.
  std::optional<std::size_t> offset;
  std::string elements;
};

/// Paths have no leading slash.
struct Contents {
  std::map<std::string, Dataset> datasets;
  /// The attributes of groups that are strings or lists of them, by "path@name".
  std::map<std::string, std::vector<std::string>> texts;
};

/// Runs `read` in a child process, and returns its result or rethrows its error. Also throws if the
/// child crashes, hangs, or computes for longer than `seconds`.
Contents isolated(const std::function<Contents()>& read, unsigned seconds);

}  // namespace plait::hdf5

/// Throws an Error for a file that is damaged, or that refers to other files.
extern "C" void plait_read_hdf5(plait::Bytes bytes, plait::hdf5::Contents& contents);
