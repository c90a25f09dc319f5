// Reads a folder that transformers' save_pretrained() has written, or a copy of one from the Hub.
#pragma once

#include <filesystem>

#include "model/definition.hpp"

namespace plait::huggingface {

bool is_folder(const std::filesystem::path& path);

/// `options` must have a device.
ModelDefinition import_model(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace plait::huggingface
