// The settings that come from environment variables.
#pragma once

#include <cstdlib>
#include <string_view>

#include "core/graph/anomaly.hpp"

namespace plait {

/// Empty if it is not set.
inline std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline bool is_switched_on(const char* name) {
  const std::string_view value = environment(name);
  return !value.empty() && value != "0";
}

/// PLAIT_DEBUG: print each stage of compilation, and each launch.
inline bool debugging() {
  static const bool on = is_switched_on("PLAIT_DEBUG");
  return on;
}

/// Models and compiled functions run op by op under PLAIT_EAGER, and under DetectAnomaly.
inline bool compilation_is_off() {
  static const bool off = is_switched_on("PLAIT_EAGER");
  return off || is_detecting_anomalies();
}

}  // namespace plait
