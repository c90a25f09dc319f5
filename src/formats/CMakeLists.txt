set(generated ${PROJECT_BINARY_DIR}/schemas)
file(MAKE_DIRECTORY ${generated})
foreach(format onnx tensorflow)
  add_custom_command(
    OUTPUT ${generated}/${format}/schema.pb.cc ${generated}/${format}/schema.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} ${format}/schema.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${format}/schema.proto)
  list(APPEND schemas ${generated}/${format}/schema.pb.cc)
endforeach()

# What loops over a file's bytes or elements is optimised for speed.
add_library(plait_readers OBJECT ${schemas})
plait_add_sources(plait_readers common/*.cpp gguf/*.cpp idx/*.cpp image/*.cpp numpy/*.cpp onnx/*.cpp
  safetensors/*.cpp)

# The rest only records or spells ops. Optimised for size, it builds sooner and is a third smaller.
add_library(plait_formats OBJECT)
plait_add_sources(plait_formats keras/*.cpp keras/layers/*.cpp)
plait_add_sources(plait_formats RECURSE
  huggingface/*.cpp labels/*.cpp onnx/export/*.cpp onnx/rules/*.cpp reports/*.cpp tensorflow/*.cpp torch/*.cpp tosa/*.cpp)
target_compile_options(plait_formats PRIVATE $<$<CONFIG:Release>:-Os>)
add_custom_target(plait_schemas DEPENDS ${schemas})

set(libraries fmt::fmt JPEG::JPEG PNG::PNG PkgConfig::libzip ZLIB::ZLIB nlohmann_json::nlohmann_json
  protobuf::libprotobuf pugixml::pugixml)
foreach(part plait_readers plait_formats)
  add_dependencies(${part} plait_schemas)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${part} SYSTEM PRIVATE ${generated})
  target_link_libraries(${part} PRIVATE ${libraries})
  target_sources(plait PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()
target_link_libraries(plait PRIVATE ${libraries})

if(NOT PLAIT_STATIC)
  add_subdirectory(keras/hdf5)
endif()
