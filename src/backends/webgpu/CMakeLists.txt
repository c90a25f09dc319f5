# wgpu-native 27 comes from the Python package `wgpu`, or from a release of its own in WGPU_ROOT.
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "from importlib.metadata import distribution as d; print(d('wgpu').locate_file('wgpu/resources'))"
    OUTPUT_VARIABLE packaged OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(WGPU_INCLUDE_DIR wgpu.h HINTS ${WGPU_ROOT} ${packaged} PATH_SUFFIXES include/webgpu)
find_library(WGPU_LIBRARY NAMES wgpu_native wgpu_native-release
  HINTS ${WGPU_ROOT} ${packaged} PATH_SUFFIXES lib)
if(NOT WGPU_INCLUDE_DIR OR NOT WGPU_LIBRARY)
  message(STATUS "Building without WebGPU, which needs wgpu-native 27")
  return()
endif()

# A copy lies beside the plug-in, which finds it there by its name.
cmake_path(GET WGPU_LIBRARY FILENAME name)
set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name})
configure_file(${WGPU_LIBRARY} ${copy} COPYONLY)
if(APPLE)
  execute_process(COMMAND install_name_tool -id @rpath/${name} ${copy} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND codesign --force --sign - ${copy} COMMAND_ERROR_IS_FATAL ANY)
endif()
add_library(wgpu SHARED IMPORTED)
set_target_properties(wgpu PROPERTIES
  IMPORTED_LOCATION ${copy} IMPORTED_NO_SONAME ON INTERFACE_INCLUDE_DIRECTORIES ${WGPU_INCLUDE_DIR})

plait_add_plugin(webgpu)
target_link_libraries(plait_webgpu PRIVATE plait_gpu plait_portable wgpu)
if(SKBUILD)
  # Where the extra `webgpu` puts it.
  set_property(TARGET plait_webgpu APPEND PROPERTY INSTALL_RPATH ${origin}/../../wgpu/resources)
else()
  install(FILES ${copy} TYPE LIB)
endif()
