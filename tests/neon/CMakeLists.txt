# The tests of the CPU's kernels, cross-compiled for NEON and run under qemu-user. It needs no library
# for Arm: fmt and Highway are used as headers, and GoogleTest is built from Debian's sources.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
project(plait_neon LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/plait-sources.cmake)
add_executable(neon_tests ${root}/tests/cpp/cpu_kernels_test.cpp ${root}/tests/cpp/cpu_codes_test.cpp
  ${root}/tests/cpp/cpu_math_test.cpp)
plait_add_sources(neon_tests RECURSE ${root}/src/core/*.cpp ${root}/src/ops/*.cpp ${root}/src/autograd/*.cpp
  ${root}/src/compiler/*.cpp ${root}/src/runtime/*.cpp ${root}/src/backends/cpu/*.cpp)
plait_add_sources(neon_tests ${root}/src/backends/*.cpp)
file(GLOB kernels ${root}/src/backends/cpu/simd/*.cpp ${root}/src/backends/cpu/*/simd/*.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O3)
# Highway's NEON includes the instructions for AES.
target_compile_options(neon_tests PRIVATE -march=armv8-a+crypto -Wno-psabi)
target_compile_definitions(neon_tests PRIVATE FMT_HEADER_ONLY HWY_COMPILE_ONLY_STATIC)
target_include_directories(neon_tests PRIVATE ${root}/include ${root}/src)
target_link_libraries(neon_tests PRIVATE gmock gtest_main)

enable_testing()
add_test(NAME neon COMMAND neon_tests)
set_tests_properties(neon PROPERTIES FAIL_REGULAR_EXPRESSION "/(EMU128|Emu128|SCALAR|Scalar)")
