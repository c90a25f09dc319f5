# One GoogleTest binary for all of tests/cpp. It may include the internal headers.
find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(plait_tests)
plait_add_sources(plait_tests cpp/*_test.cpp)
target_include_directories(plait_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(TARGET plait_cuda)
  plait_add_sources(plait_tests cpp/cuda/*_test.cpp)
  target_link_libraries(plait_tests PRIVATE plait_cuda)
  target_include_directories(plait_tests SYSTEM PRIVATE $<TARGET_PROPERTY:plait_cuda,INCLUDE_DIRECTORIES>)
endif()
target_compile_definitions(plait_tests PRIVATE PLAIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The time goes into compiling the tests, not into running their own code.
target_compile_options(plait_tests PRIVATE -O0)
target_link_libraries(plait_tests PRIVATE plait fmt::fmt hwy::hwy GTest::gmock GTest::gtest_main)
gtest_discover_tests(plait_tests DISCOVERY_MODE PRE_TEST)

add_subdirectory(fuzz)
