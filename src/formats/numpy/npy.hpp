// NumPy's arrays, for the pickles that hold them.
#pragma once

#include <string_view>

#include "formats/common/file.hpp"
#include "plait/io.hpp"

namespace plait {

/// Decodes the elements alone, given the fields of a header. `descr` is a dtype such as "<f4".
Tensor decode_array(Bytes bytes, std::string_view descr, Shape shape, bool fortran_order,
                    const ReadOptions& options);

}  // namespace plait
