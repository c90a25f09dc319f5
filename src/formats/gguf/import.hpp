// Reads a GGUF file of the architectures llama (which includes Mistral), qwen2 and qwen3.
#pragma once

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::gguf {

/// `options` must have a device.
ModelDefinition import_model(Bytes bytes, const LoadOptions& options);

}  // namespace plait::gguf
