foreach(example classify efficientnet fashion_mnist finetune pipeline)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE plait::plait)
endforeach()
