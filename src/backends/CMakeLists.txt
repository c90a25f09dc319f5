# The GPU back ends. Each is a plug-in, and is left out if what it needs is missing.
foreach(part gpu portable)
  add_library(plait_${part} OBJECT)
  plait_add_sources(plait_${part} RECURSE ${part}/*.cpp)
  target_include_directories(plait_${part} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(plait_${part} PRIVATE plait fmt::fmt)
endforeach()

add_subdirectory(cuda)
add_subdirectory(opencl)
add_subdirectory(webgpu)
