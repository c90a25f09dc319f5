find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED GLOBAL)
# libzip's own CMake package insists on its command-line tools, which Debian ships apart.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)

# Importers only record ops. Optimised for size, they build sooner and are a third smaller.
function(plait_add_importer)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(plait PRIVATE ${sources})
  set_source_files_properties(${sources} TARGET_DIRECTORY plait
    PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endfunction()

plait_add_importer(torch/*.cpp torch/rules/*.cpp)
file(GLOB sources CONFIGURE_DEPENDS *.cpp image/*.cpp tosa/*.cpp)
target_sources(plait PRIVATE ${sources})
target_link_libraries(plait PRIVATE JPEG::JPEG PNG::PNG PkgConfig::libzip ZLIB::ZLIB
  nlohmann_json::nlohmann_json)
