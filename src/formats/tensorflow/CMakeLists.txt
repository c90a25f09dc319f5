plait_add_format(tensorflow)
plait_add_small(plait_tensorflow *.cpp rules/*.cpp export/*.cpp)
