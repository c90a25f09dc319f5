// The rules that users register with register_torch_rule().
#pragma once

#include "formats/torch/rule.hpp"

namespace plait::torch {

/// Empty if there is none for `op`.
Meaning custom_meaning(const std::string& op);

}  // namespace plait::torch
