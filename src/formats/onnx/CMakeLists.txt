plait_add_format(onnx *.cpp rules/*.cpp export/*.cpp)
plait_optimise_for_size(plait_onnx rules/*.cpp export/*.cpp)
