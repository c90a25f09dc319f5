// The entries of a Model's metadata that plait itself reads. Each holds JSON.
#pragma once

namespace plait {

inline constexpr const char* generation_key = "plait.generation";
inline constexpr const char* labels_key = "plait.labels";
inline constexpr const char* preprocessing_key = "plait.preprocessing";

}  // namespace plait
