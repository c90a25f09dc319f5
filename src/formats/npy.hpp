// The .npy format in memory, for the archives that hold it.
#pragma once

#include <string>

#include "formats/file.hpp"
#include "plait/io.hpp"

namespace plait {

Tensor decode_npy(Bytes bytes, const ReadOptions& options);
std::string encode_npy(const Tensor& tensor);

}  // namespace plait
