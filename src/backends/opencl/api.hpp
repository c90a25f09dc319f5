// Calling OpenCL 1.2.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#define CL_SILENCE_DEPRECATION
#include <OpenCL/opencl.h>
#else
#include <CL/cl.h>
#endif

#include "backends/portable/driver.hpp"

namespace plait::opencl {

/// Throws unless `status` is CL_SUCCESS.
void check(cl_int status, std::string_view function);

/// The result of one of OpenCL's clGet*Info() functions, for a string property.
template <class Query, class... Arguments>
std::string text_of(Query query, Arguments... arguments) {
  std::size_t size = 0;
  check(query(arguments..., 0, nullptr, &size), "a query");
  std::string text(size + 1, '\0');
  check(query(arguments..., size, text.data(), nullptr), "a query");
  text.resize(text.find('\0'));
  return text;
}

template <class T>
T property_of(cl_device_id device, cl_device_info name) {
  T value{};
  clGetDeviceInfo(device, name, sizeof value, &value, nullptr);
  return value;
}

/// OpenCL C 1.2.
std::unique_ptr<portable::Dialect> make_dialect(bool has_float64);
std::unique_ptr<portable::Driver> open_driver(cl_platform_id platform, cl_device_id device,
                                              std::string identity);

}  // namespace plait::opencl
