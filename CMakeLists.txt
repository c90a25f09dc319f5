cmake_minimum_required(VERSION 3.25)
project(plait VERSION 0.1.0 LANGUAGES CXX)

option(PLAIT_BUILD_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra -Wno-sign-compare -fno-semantic-interposition)

find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS
  src/core/*.cpp src/ops/*.cpp src/autograd/*.cpp src/compiler/*.cpp
  src/backends/*.cpp src/backends/cpu/*.cpp src/model/*.cpp src/nn/*.cpp src/nn/models/*.cpp)
add_library(plait SHARED ${sources})
add_library(plait::plait ALIAS plait)
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(plait PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(plait PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})

foreach(part src/formats src/formats/onnx src/backends/cuda cli examples python tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
