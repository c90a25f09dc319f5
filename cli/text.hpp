// Text as the input of a model that has a tokenizer.
#pragma once

#include <filesystem>

#include "arguments.hpp"
#include "plait/tokenizer.hpp"

namespace plait::cli {

/// From --tokenizer, the GGUF file itself, or the tokenizer.json that lies with the model. Empty if
/// there is none.
std::filesystem::path tokenizer_path(const Arguments& arguments);
/// Throws if there is none.
Tokenizer tokenizer_for(const Arguments& arguments);

}  // namespace plait::cli
