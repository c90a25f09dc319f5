add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE plait::plait)

add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE plait::plait)
