// The plug-in's entry: wgpu's adapters for Vulkan, Metal and Direct3D 12.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <thread>

#include "backends/portable/target.hpp"
#include "backends/webgpu/driver.hpp"
#include "backends/webgpu/vulkan.hpp"
#include "core/support/environment.hpp"

namespace plait::webgpu {
namespace {

constexpr std::uint32_t largest_block = 256;
constexpr std::uint32_t least_alignment = 256;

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
  const bool is_known =
      info.adapterType == WGPUAdapterType_DiscreteGPU && info.backendType == WGPUBackendType_Vulkan;
  return is_known ? vulkan_memory_bytes(info.vendorID, info.deviceID) : 0;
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
  const bool is_emulated = info.adapterType == WGPUAdapterType_CPU;
  const std::string description =
      fmt::format("{} ({})", text_of(info.device), interface_of(info.backendType));
  const std::uint32_t block = std::min(
      {limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX, largest_block});
  portable::Traits traits{
      .info = {.name = "webgpu",
               .description = description,
               .memory_bytes = memory_of(info),
               .is_gpu = true,
               .is_emulated = is_emulated,
               .has_float64 = false},
      .machine = {.multiprocessors = likely_multiprocessors(info.adapterType),
                  .block = static_cast<int>(std::bit_floor(block)),
                  .widest_vector = portable::widest_vector,
                  .buffers = limits.maxStorageBuffersPerShaderStage},
      .shared_bytes = limits.maxComputeWorkgroupStorageSize,
      .largest_buffer = limits.maxBufferSize,
      .alignment = std::max(limits.minStorageBufferOffsetAlignment, least_alignment),
      .binds_ranges = true,
      .is_discrete = info.adapterType == WGPUAdapterType_DiscreteGPU,
      .identity = fmt::format("wgpu {:x}, {}, {}", wgpuGetVersion(), description,
                              text_of(info.description))};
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
