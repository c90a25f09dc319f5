# Importers and exporters only record or spell ops. Optimised for size, they build sooner and are a
# third smaller.
function(plait_add_small target)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
    PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endfunction()

# A format with a schema.proto is a target of its own, so that only its files wait for protoc.
function(plait_add_format name)
  set(generated ${PROJECT_BINARY_DIR}/schemas)
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(
    OUTPUT ${generated}/${name}/schema.pb.cc ${generated}/${name}/schema.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} ${name}/schema.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/src/formats
    DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/schema.proto)
  add_library(plait_${name} OBJECT ${generated}/${name}/schema.pb.cc)
  target_include_directories(plait_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(plait_${name} SYSTEM PRIVATE ${generated})
  target_link_libraries(plait_${name} PRIVATE fmt::fmt protobuf::libprotobuf)
  target_sources(plait PRIVATE $<TARGET_OBJECTS:plait_${name}>)
endfunction()

plait_add_small(plait torch/*.cpp torch/rules/*.cpp)
file(GLOB sources CONFIGURE_DEPENDS *.cpp image/*.cpp)
target_sources(plait PRIVATE ${sources})
plait_add_small(plait tosa/*.cpp dot.cpp graphml.cpp json.cpp labels.cpp metadata.cpp picture.cpp profile.cpp
  spellings.cpp)
target_link_libraries(plait PRIVATE JPEG::JPEG PNG::PNG PkgConfig::libzip ZLIB::ZLIB
  nlohmann_json::nlohmann_json protobuf::libprotobuf pugixml::pugixml)
