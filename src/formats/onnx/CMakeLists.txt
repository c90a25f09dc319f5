find_package(Protobuf REQUIRED)

set(schema ${CMAKE_CURRENT_BINARY_DIR}/schema.pb)
add_custom_command(
  OUTPUT ${schema}.cc ${schema}.h
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} schema.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS schema.proto)

# A target of its own, so that only these files wait for protoc and see its headers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp rules/*.cpp export/*.cpp)
add_library(plait_onnx OBJECT ${sources} ${schema}.cc)
target_include_directories(plait_onnx PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(plait_onnx SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(plait_onnx PRIVATE fmt::fmt protobuf::libprotobuf-lite)

target_sources(plait PRIVATE $<TARGET_OBJECTS:plait_onnx>)
target_link_libraries(plait PRIVATE ${Protobuf_LITE_LIBRARIES})
