#pragma once

#include <memory>

#include "backends/portable/dialect.hpp"

namespace plait::webgpu {

/// WebGPU's optional features. No result depends on them.
struct Features {
  bool float16 = false;
  bool subgroups = false;
};

/// WGSL. A program's buffers are the first bindings of group 0, and its numbers are the next.
std::unique_ptr<portable::Dialect> make_dialect(Features features);

/// What the dialect and the scalar table call, and WGSL lacks.
extern const std::string_view integer_functions;
extern const std::string_view float_functions;

}  // namespace plait::webgpu
