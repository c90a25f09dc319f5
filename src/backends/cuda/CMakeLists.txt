# The plug-in needs only headers: it opens NVIDIA's libraries when it first calls them.
find_package(CUDAToolkit 13 QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR)
  message(STATUS "Building without CUDA, which needs the CUDA 13 toolkit and cuDNN 9")
  return()
endif()

plait_add_plugin(cuda)
target_include_directories(plait_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_link_libraries(plait_cuda PRIVATE plait_gpu ${CMAKE_DL_LIBS})
if(SKBUILD)
  # Where the extra `cuda` puts them.
  foreach(package cu13 cudnn nccl)
    set_property(TARGET plait_cuda APPEND PROPERTY INSTALL_RPATH ${origin}/../../nvidia/${package}/lib)
  endforeach()
endif()
