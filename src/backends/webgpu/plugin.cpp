// The plug-in's entry: wgpu's adapters for Vulkan, Metal and Direct3D 12.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <thread>

#include "backends/portable/target.hpp"
#include "backends/webgpu/driver.hpp"
#include "core/support/environment.hpp"

#if __has_include(<vulkan/vulkan_core.h>)
#include <vulkan/vulkan_core.h>
#endif

namespace plait::webgpu {
namespace {

/// The bytes of memory on each GPU, by the PCI ids of its vendor and its model.
using MemorySizes = std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint64_t>;

#ifdef VK_VERSION_1_0
// The loader is not linked, so that the plug-in opens without it and can say what is missing.
#define PLAIT_VULKAN(name) reinterpret_cast<PFN_##name>(::dlsym(loader, #name))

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
#else
MemorySizes ask_vulkan() { return {}; }
#endif

std::string_view interface_of(WGPUBackendType type) {
  if (type == WGPUBackendType_Metal) return "Metal";
  return type == WGPUBackendType_Vulkan ? "Vulkan" : "Direct3D 12";
}

/// WebGPU does not report the number of multiprocessors. Guessing too many costs a small GPU less
/// than guessing too few costs a large one.
int likely_multiprocessors(WGPUAdapterType type) {
  if (type == WGPUAdapterType_CPU)
    return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  return type == WGPUAdapterType_DiscreteGPU ? 128 : 16;
}

/// WebGPU does not report the memory size either. Without this limit, Vulkan overflows from a
/// card's memory into the host's, until the system kills the process. A GPU that shares the host's
/// memory has no limit of its own.
std::size_t memory_of(const WGPUAdapterInfo& info) {
  if (info.adapterType == WGPUAdapterType_CPU) return Device().memory_bytes();
  if (info.adapterType != WGPUAdapterType_DiscreteGPU || info.backendType != WGPUBackendType_Vulkan)
    return 0;
  // An instance starts every driver, which is slow.
  static const MemorySizes sizes = ask_vulkan();
  const auto found = sizes.find({info.vendorID, info.deviceID});
  return found != sizes.end() ? found->second : 0;
}

portable::Adapter adapter_of(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  WGPULimits limits{};
  wgpuAdapterGetInfo(adapter, &info);
  wgpuAdapterGetLimits(adapter, &limits);
  const auto has = [adapter](auto feature) {
    return !portable::keeps_to_baseline() &&
           wgpuAdapterHasFeature(adapter, static_cast<WGPUFeatureName>(feature)) != 0;
  };
  const Features features{has(WGPUFeatureName_ShaderF16), has(WGPUNativeFeature_Subgroup)};
  if (portable::keeps_to_baseline()) {
    limits.maxStorageBuffersPerShaderStage = 8;
    limits.maxComputeWorkgroupStorageSize = 16 << 10;
  }
  const std::string description =
      fmt::format("{} ({})", text_of(info.device), interface_of(info.backendType));
  const std::uint32_t block =
      std::min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX);
  portable::Traits traits{.info = {.name = "webgpu",
                                   .description = description,
                                   .memory_bytes = memory_of(info),
                                   .is_emulated = info.adapterType == WGPUAdapterType_CPU,
                                   .has_float64 = false},
                          .machine = {.multiprocessors = likely_multiprocessors(info.adapterType),
                                      .block = static_cast<int>(block),
                                      .buffers = limits.maxStorageBuffersPerShaderStage,
                                      .shared_bytes = limits.maxComputeWorkgroupStorageSize,
                                      .has_long_indices = false},
                          .largest_buffer = limits.maxBufferSize,
                          .alignment = limits.minStorageBufferOffsetAlignment,
                          .binds_ranges = true,
                          .is_discrete = info.adapterType == WGPUAdapterType_DiscreteGPU,
                          .identity = fmt::format("wgpu {:x}, {}, {}", wgpuGetVersion(),
                                                  description, text_of(info.description))};
  if (features.float16) traits.info.features.emplace_back("float16");
  if (features.subgroups) traits.info.features.emplace_back("subgroups");
  wgpuAdapterInfoFreeMembers(info);
  return {traits, make_dialect(features), [=] { return open_driver(adapter, features, limits); }};
}

}  // namespace
}  // namespace plait::webgpu

extern "C" void plait_open_devices(plait::Targets& devices) {
  // Mesa's layer that puts a desktop's GPU first prints errors where there is no desktop.
  if (plait::environment("XDG_RUNTIME_DIR").empty()) ::setenv("NODEVICE_SELECT", "1", 0);
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  WGPUInstanceDescriptor descriptor{};
  descriptor.nextInChain = &extras.chain;
  // It lasts for the process, and so do its adapters.
  WGPUInstance instance = wgpuCreateInstance(&descriptor);
  std::vector<WGPUAdapter> found(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (found.empty())
    plait::fail(
        "WebGPU has no adapter; install the Vulkan driver of your GPU, and Vulkan's loader");
  wgpuInstanceEnumerateAdapters(instance, nullptr, found.data());
  std::vector<plait::portable::Adapter> adapters;
  std::ranges::transform(found, std::back_inserter(adapters), plait::webgpu::adapter_of);
  plait::portable::add_targets(std::move(adapters), devices);
}
