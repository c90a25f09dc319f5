plait_add_format(onnx *.cpp rules/*.cpp export/*.cpp)
