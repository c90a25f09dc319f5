// A damaged file can crash the HDF5 library, or send it into an endless loop. So it only ever runs
// in a child process, which also keeps its global state and its messages away from the caller.
#pragma once

#include <functional>
#include <optional>

#include "formats/keras/hdf5/plugin.hpp"

namespace plait::hdf5 {

/// Runs `read` in a child process, and returns its result or rethrows its error. Empty if the child
/// crashes, hangs, or computes for longer than `seconds`.
std::optional<Contents> isolated(const std::function<Contents()>& read, unsigned seconds);

}  // namespace plait::hdf5
