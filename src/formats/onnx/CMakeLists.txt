plait_add_format(onnx)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(plait_onnx PRIVATE ${sources})
plait_add_small(plait_onnx rules/*.cpp export/*.cpp)
