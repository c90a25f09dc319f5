cmake_minimum_required(VERSION 3.25)
project(plait VERSION 0.1.0 LANGUAGES CXX)

option(PLAIT_STATIC "Build libplait.a, which has no plug-ins and so runs on the CPU alone" OFF)
option(PLAIT_BUILD_EXAMPLES "Build the C++ examples" ${PROJECT_IS_TOP_LEVEL})
option(PLAIT_BUILD_TESTS "Build the C++ tests" OFF)
option(PLAIT_BUILD_FUZZER "With the tests, build the fuzzer of the readers; it needs Clang" OFF)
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

include(cmake/plait-dependencies.cmake)

file(GLOB sources CONFIGURE_DEPENDS
  src/core/*.cpp src/ops/*.cpp src/autograd/*.cpp src/compiler/*.cpp
  src/backends/*.cpp src/backends/cpu/*.cpp src/backends/cpu/simd/*.cpp
  src/model/*.cpp src/session/*.cpp src/nn/*.cpp src/nn/models/*.cpp src/train/*.cpp
  src/distributed/*.cpp)
if(PLAIT_STATIC)
  add_library(plait STATIC ${sources})
else()
  add_library(plait SHARED ${sources})
endif()
add_library(plait::plait ALIAS plait)
# Nothing reads plait_EXPORTS. Without it, both kinds of library compile alike, and share a cache.
set_target_properties(plait PROPERTIES DEFINE_SYMBOL "")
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
if(NOT PLAIT_STATIC)
  add_subdirectory(src/formats/keras/hdf5)
  add_subdirectory(src/backends)
  add_subdirectory(src/distributed/mpi)
endif()
add_subdirectory(cli)
if(PLAIT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(PLAIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(PLAIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/plait)
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/plait-config.cmake.in plait-config.cmake @ONLY)
install(TARGETS plait EXPORT plait INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/plait TYPE INCLUDE)
install(EXPORT plait NAMESPACE plait:: FILE plait-targets.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/plait-config.cmake ${PROJECT_BINARY_DIR}/plait-config-version.cmake
  cmake/plait-dependencies.cmake DESTINATION ${package_folder})
