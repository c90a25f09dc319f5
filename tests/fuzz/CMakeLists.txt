# The fuzzer of all readers. See readers.cpp. Its sources are listed in every build of the tests, so
# that clang-tidy finds their compile commands.
add_executable(plait_fuzz readers.cpp mutation.cpp)
target_include_directories(plait_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(plait_fuzz PRIVATE plait fmt::fmt nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_link_options(plait_fuzz PRIVATE -fsanitize=fuzzer)
if(NOT PLAIT_BUILD_FUZZER)
  set_target_properties(plait_fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# Coverage guides it through the readers and the ops. In the kernels it would only cost time.
foreach(target plait plait_readers plait_formats)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
    -fsanitize-coverage-allowlist=${CMAKE_CURRENT_SOURCE_DIR}/covered.txt)
endforeach()
