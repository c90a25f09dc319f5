option(PLAIT_UNITY_BUILD "Compile the sources of each folder as one translation unit" ON)

# plait_add_sources(TARGET [RECURSE] GLOB...)
#
# A unity build parses shared headers and instantiates their templates once for each folder, not
# once for each file. So a name that is private to a file must be unique within its folder.
function(plait_add_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg RECURSE "" "")
  if(arg_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  else()
    file(GLOB sources CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  endif()
  target_sources(${target} PRIVATE ${sources})
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLAIT_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # GCC takes the included sources for headers, and would warn of their private types.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${root})
    string(MAKE_C_IDENTIFIER ${folder} group)
    # Highway includes each of these files again for every instruction set.
    if(NOT folder MATCHES "/simd$")
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
