plait_add_format(tensorflow *.cpp rules/*.cpp export/*.cpp)
# Like the other importers, it only records ops.
target_compile_options(plait_tensorflow PRIVATE $<$<CONFIG:Release>:-Os>)
