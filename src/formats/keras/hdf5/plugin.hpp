// The contract with the plug-in that reads HDF5.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/common/file.hpp"
#include "plait/tensor.hpp"

namespace plait::hdf5 {

struct Dataset {
  /// There is none unless it holds little-endian numbers.
  std::optional<DType> dtype;
  Shape shape;
  /// Where its elements start in the file. If they do not lie there in one piece, they are here.
  std::optional<std::size_t> offset;
  std::string elements;
};

/// Paths have no slash in front.
struct Contents {
  std::map<std::string, Dataset> datasets;
  /// The attributes of groups that are strings or lists of them, by "path@name".
  std::map<std::string, std::vector<std::string>> texts;
};

}  // namespace plait::hdf5

/// Throws an Error for a file that is damaged, or that refers to other files.
extern "C" void plait_read_hdf5(plait::Bytes bytes, plait::hdf5::Contents& contents);
