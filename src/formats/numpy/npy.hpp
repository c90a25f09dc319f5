// The .npy format in memory, for the archives that hold it.
#pragma once

#include <string>

#include "formats/common/file.hpp"
#include "plait/io.hpp"

namespace plait {

Tensor decode_npy(Bytes bytes, const ReadOptions& options);
/// Decodes the elements alone, given the fields of a header. `descr` is a dtype such as "<f4".
Tensor decode_array(Bytes bytes, std::string_view descr, Shape shape, bool fortran_order,
                    const ReadOptions& options);
std::string encode_npy(const Tensor& tensor);

}  // namespace plait
