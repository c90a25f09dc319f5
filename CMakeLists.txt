cmake_minimum_required(VERSION 3.25)
project(plait VERSION 0.1.0 LANGUAGES CXX)

option(PLAIT_BUILD_TESTS "Build the C++ tests" OFF)
option(PLAIT_BUILD_PYTHON "Build the Python package" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
include(GNUInstallDirs)
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
set(CMAKE_INSTALL_RPATH ${origin}/../${CMAKE_INSTALL_LIBDIR})
add_compile_options(-Wall -Wextra -Wno-sign-compare -fno-semantic-interposition)

find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS
  src/core/*.cpp src/ops/*.cpp src/autograd/*.cpp src/compiler/*.cpp
  src/backends/*.cpp src/backends/cpu/*.cpp src/backends/cpu/simd/*.cpp
  src/model/*.cpp src/session/*.cpp src/nn/*.cpp src/nn/models/*.cpp src/train/*.cpp
  src/distributed/*.cpp)
add_library(plait SHARED ${sources})
add_library(plait::plait ALIAS plait)
# The CPU kernels are built for AVX-512, AVX2, NEON and plain scalars, and need a fixed vector width.
target_compile_definitions(plait PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(plait PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(plait PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})

# See src/core/plugins.hpp.
function(plait_add_plugin name)
  add_library(plait_${name} SHARED ${ARGN})
  set_target_properties(plait_${name} PROPERTIES SUFFIX .so)
  target_include_directories(plait_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(plait_${name} PRIVATE plait fmt::fmt)
  install(TARGETS plait_${name} LIBRARY)
endfunction()

add_subdirectory(src/formats)
add_subdirectory(src/formats/keras)
add_subdirectory(src/formats/onnx)
add_subdirectory(src/formats/tensorflow)
add_subdirectory(src/backends)
add_subdirectory(src/distributed/mpi)
add_subdirectory(cli)
add_subdirectory(examples)
if(PLAIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(PLAIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The library's own dependencies are private, so its exported target is the whole package.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/plait)
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS plait EXPORT plait INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/plait TYPE INCLUDE)
install(EXPORT plait NAMESPACE plait:: FILE plait-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/plait-config-version.cmake DESTINATION ${package_folder})
