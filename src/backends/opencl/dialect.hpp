#pragma once

#include <memory>

#include "backends/portable/dialect.hpp"

namespace plait::opencl {

/// OpenCL C 1.2.
std::unique_ptr<portable::Dialect> make_dialect(bool has_float64);

}  // namespace plait::opencl
