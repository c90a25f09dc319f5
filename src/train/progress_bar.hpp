#pragma once

#include "plait/fit.hpp"

namespace plait {

/// Writes a line for each epoch to standard error and, if that is a terminal, a bar meanwhile.
Callback progress_bar();

}  // namespace plait
