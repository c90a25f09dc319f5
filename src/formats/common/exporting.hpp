// What all exporters share.
#pragma once

#include <filesystem>

#include "core/graph/dag.hpp"
#include "core/support/fail.hpp"
#include "plait/autograd.hpp"

namespace plait {

/// Runs `translate()` on the CPU, outside any trace and without gradients, whatever scopes the
/// caller has open. Adds the file's name to errors.
template <class Translate>
auto for_saving(const std::filesystem::path& path, const Translate& translate) {
  const UntracedScope outside;
  const NoGrad no_grad;
  const DetectAnomaly unchecked(false);
  const DeviceScope on_cpu{Device()};
  try {
    return translate();
  } catch (const Error& error) {
    fail("cannot save {}: {}", path.string(), error.what());
  }
}

}  // namespace plait
