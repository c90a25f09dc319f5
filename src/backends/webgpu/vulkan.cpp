#include "backends/webgpu/vulkan.hpp"

#if __has_include(<vulkan/vulkan_core.h>)
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

// The loader is not linked, so that the plug-in opens without it and can say what is missing.
#define PLAIT_VULKAN(name) reinterpret_cast<PFN_##name>(::dlsym(loader, #name))

namespace {

/// By the ids of the vendor and the device.
using MemorySizes = std::map<std::pair<std::uint32_t, std::uint32_t>, VkDeviceSize>;

MemorySizes ask_vulkan() {
  void* const loader = ::dlopen("libvulkan.so.1", RTLD_LAZY | RTLD_NOLOAD);
  VkInstanceCreateInfo settings{};
  settings.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
  VkInstance instance = nullptr;
  if (loader == nullptr ||
      PLAIT_VULKAN(vkCreateInstance)(&settings, nullptr, &instance) != VK_SUCCESS)
    return {};
  std::uint32_t count = 0;
  PLAIT_VULKAN(vkEnumeratePhysicalDevices)(instance, &count, nullptr);
  std::vector<VkPhysicalDevice> gpus(count);
  PLAIT_VULKAN(vkEnumeratePhysicalDevices)(instance, &count, gpus.data());

  MemorySizes sizes;
  for (VkPhysicalDevice gpu : std::span(gpus.data(), count)) {
    VkPhysicalDeviceProperties properties{};
    PLAIT_VULKAN(vkGetPhysicalDeviceProperties)(gpu, &properties);
    // Cards of one model can differ in memory, and the ids do not tell them apart.
    VkDeviceSize& largest = sizes[{properties.vendorID, properties.deviceID}];
    VkPhysicalDeviceMemoryProperties memory{};
    PLAIT_VULKAN(vkGetPhysicalDeviceMemoryProperties)(gpu, &memory);
    for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount))
      if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
        largest = std::max(largest, heap.size);
  }
  PLAIT_VULKAN(vkDestroyInstance)(instance, nullptr);
  return sizes;
}

}  // namespace

std::size_t plait::webgpu::vulkan_memory_bytes(std::uint32_t vendor, std::uint32_t device) {
  // An instance starts every driver, which is slow.
  static const MemorySizes sizes = ask_vulkan();
  const auto found = sizes.find({vendor, device});
  return found != sizes.end() ? found->second : 0;
}
#else
std::size_t plait::webgpu::vulkan_memory_bytes(std::uint32_t /*vendor*/, std::uint32_t /*device*/) {
  return 0;
}
#endif
