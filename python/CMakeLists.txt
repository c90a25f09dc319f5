# The Python package. It is left ready to import in python/ of the build folder.
#
# It also builds alone, against a libplait.so that was built elsewhere:
#   cmake -S python -B out -DPLAIT_LIBRARY=/path/to/libplait.so
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET plait)
  project(plait_python LANGUAGES CXX)
  include(../cmake/plait-sources.cmake)
  find_library(PLAIT_LIBRARY plait HINTS ${PROJECT_SOURCE_DIR}/../build/lib REQUIRED)
  add_library(plait SHARED IMPORTED)
  set_target_properties(plait PROPERTIES
    IMPORTED_LOCATION ${PLAIT_LIBRARY}
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/../include)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/plait)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS)
plait_add_sources(_core RECURSE src/*.cpp)
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE plait)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib)

# Links, so that an edit to the Python source needs no build.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plait
  plait/*.py plait/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/plait/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)

# What a wheel has from pyproject.toml, and torch.compile needs to find the built package.
set(metadata ${PROJECT_BINARY_DIR}/python/plait.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: plait\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nplait = plait._dynamo:backend\n")

nanobind_add_stub(plait_stubs MODULE plait._core RECURSIVE INCLUDE_PRIVATE
  PYTHON_PATH ${PROJECT_BINARY_DIR}/python OUTPUT_PATH ${package}
  OUTPUT ${package}/_core/__init__.pyi ${package}/_core/_nn.pyi ${package}/_core/_optim.pyi
    ${package}/_core/_init.pyi ${package}/_core/_distributed.pyi
  DEPENDS _core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
  install(DIRECTORY ${package}/_core DESTINATION .)
endif()
