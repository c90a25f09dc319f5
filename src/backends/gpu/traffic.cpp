#include "backends/gpu/traffic.hpp"

#include <algorithm>

namespace plait::gpu {
namespace {

/// A smaller kernel finds its data in the cache, and is not worth a program of its own.
constexpr std::int64_t least_elements = 1 << 21;

}  // namespace

BoundedKernel hoist_channels(BoundedKernel kernel) {
  constexpr std::int64_t pixels = 4;
  constexpr std::int64_t fewest_loads = 2;
  const auto is_for_channels = [](const Access& access) { return access.strides == Strides{0, 1}; };
  if (kernel.schedule != Kernel::Schedule::map || !kernel.bounds.empty() ||
      kernel.extent[0] % pixels != 0 || element_count(kernel.extent) < least_elements ||
      std::ranges::count_if(kernel.accesses, is_for_channels) < fewest_loads)
    return kernel;

  kernel.extent = {kernel.extent[0] / pixels, pixels, kernel.extent[1]};
  for (Access& access : kernel.accesses)
    access.strides.insert(access.strides.begin(), access.strides[0] * pixels);
  arrange(kernel, row_major(3), {1});
  return kernel;
}

BoundedKernel sum_backwards(BoundedKernel kernel) {
  if (kernel.schedule != Kernel::Schedule::columns || !kernel.bounds.empty() ||
      element_count(kernel.extent) < least_elements)
    return kernel;
  for (Access& access : kernel.accesses) {
    std::int64_t& stride = access.strides[kernel.kept_axes];
    access.offset += (kernel.extent[kernel.kept_axes] - 1) * stride;
    stride = -stride;
  }
  return kernel;
}

}  // namespace plait::gpu
