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

/// Runs `call`, which is one call into wgpu and owns nothing. Returns false if it panicked.
[[nodiscard]] bool survives(const std::function<void()>& call);

}  // namespace plait::webgpu
