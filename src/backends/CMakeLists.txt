# The GPU back ends. Each is a plug-in, and is left out if what it needs is missing.
file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp)
add_library(plait_gpu OBJECT ${sources})
file(GLOB sources CONFIGURE_DEPENDS portable/*.cpp)
add_library(plait_portable OBJECT ${sources})
foreach(part plait_gpu plait_portable)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${part} PRIVATE plait fmt::fmt)
endforeach()

add_subdirectory(cuda)
add_subdirectory(opencl)
add_subdirectory(webgpu)
