// The plug-in's entry: the devices of all of OpenCL's platforms.
#include <algorithm>

#include "backends/opencl/api.hpp"
#include "backends/portable/target.hpp"

namespace plait::opencl {
namespace {

/// The ids that one of the clGet*IDs() functions lists. OpenCL reports an empty list as an error.
template <class Id, class List, class... Arguments>
std::vector<Id> all_of(List list, Arguments... arguments) {
  cl_uint count = 0;
  if (list(arguments..., 0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Id> ids(count);
  if (count > 0) check(list(arguments..., count, ids.data(), nullptr), "listing OpenCL's devices");
  return ids;
}

bool is_usable(cl_device_id device) {
  const auto has = [device](cl_device_info name) {
    return property_of<cl_bool>(device, name) == CL_TRUE;
  };
  const bool has_int64 =
      text_of(clGetDeviceInfo, device, CL_DEVICE_PROFILE) == "FULL_PROFILE" ||
      text_of(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).find("cles_khr_int64") !=
          std::string::npos;
  return has(CL_DEVICE_AVAILABLE) && has(CL_DEVICE_COMPILER_AVAILABLE) &&
         has(CL_DEVICE_ENDIAN_LITTLE) && has_int64 &&
         text_of(clGetDeviceInfo, device, CL_DEVICE_VERSION) >= "OpenCL 1.2";
}

portable::Adapter adapter_of(cl_platform_id platform, cl_device_id device) {
  const auto text = [device](cl_device_info name) {
    return text_of(clGetDeviceInfo, device, name);
  };
  const std::string extensions = text(CL_DEVICE_EXTENSIONS);
  const bool has_float64 =
      !portable::keeps_to_baseline() &&
      std::ranges::all_of(
          std::array{"cl_khr_fp64", "cl_khr_int64_base_atomics"},
          [&](const char* name) { return extensions.find(name) != std::string::npos; });
  const portable::Traits traits{
      .info = {.name = "opencl",
               .description = fmt::format("{} ({})", text(CL_DEVICE_NAME),
                                          text_of(clGetPlatformInfo, platform, CL_PLATFORM_NAME)),
               .memory_bytes = property_of<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
               .is_emulated =
                   (property_of<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0,
               .has_float64 = has_float64},
      .machine = {.multiprocessors =
                      static_cast<int>(property_of<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
                  .block = static_cast<int>(
                      property_of<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
                  .shared_bytes = property_of<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE)},
      .largest_buffer = property_of<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .alignment = property_of<cl_uint>(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8,
      .is_discrete = property_of<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_FALSE,
      .identity =
          fmt::format("{}, {}, {}, {}", text_of(clGetPlatformInfo, platform, CL_PLATFORM_VERSION),
                      text(CL_DEVICE_NAME), text(CL_DEVICE_VERSION), text(CL_DRIVER_VERSION))};
  return {traits, make_dialect(has_float64),
          [=] { return open_driver(platform, device, traits.identity); }};
}

}  // namespace
}  // namespace plait::opencl

extern "C" void plait_open_devices(plait::Targets& devices) {
  using namespace plait::opencl;
  const std::vector platforms = all_of<cl_platform_id>(clGetPlatformIDs);
  if (platforms.empty())
    plait::fail("OpenCL has no platform; install the OpenCL driver of your GPU");
  std::vector<plait::portable::Adapter> adapters;
  for (cl_platform_id platform : platforms) {
    for (cl_device_id device : all_of<cl_device_id>(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      if (is_usable(device)) adapters.push_back(adapter_of(platform, device));
    }
  }
  if (adapters.empty()) plait::fail("no platform has a device of OpenCL 1.2 or later");
  plait::portable::add_targets(std::move(adapters), devices);
}
