// What WebGPU does not report about an adapter, and Vulkan does.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::webgpu {

/// The bytes of memory on the GPU with these PCI ids, which wgpu has found through Vulkan. 0 if
/// that is not known.
std::size_t vulkan_memory_bytes(std::uint32_t vendor, std::uint32_t device);

}  // namespace plait::webgpu
