find_package(OpenCL 1.2 QUIET)
if(NOT OpenCL_FOUND)
  message(STATUS "Building without OpenCL, which needs its headers and its loader")
  return()
endif()

plait_add_plugin(opencl)
target_link_libraries(plait_opencl PRIVATE plait_gpu plait_portable OpenCL::OpenCL)
