#pragma once

#include <wgpu.h>

#include "backends/portable/driver.hpp"
#include "backends/webgpu/dialect.hpp"

namespace plait::webgpu {

inline std::string text_of(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? std::string(text.data) : std::string(text.data, text.length);
}

std::unique_ptr<portable::Driver> open_driver(WGPUAdapter adapter, Features features,
                                              const WGPULimits& limits);

}  // namespace plait::webgpu
