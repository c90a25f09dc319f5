// wgpu-native has no way to report that submitting or waiting has failed, as they do when the
// device is lost: it panics, which aborts the process.
#pragma once

#include <functional>

namespace plait::webgpu {

/// Runs `call`, which is one call into wgpu and owns nothing. Returns false if it panicked.
[[nodiscard]] bool survives(const std::function<void()>& call);

}  // namespace plait::webgpu
