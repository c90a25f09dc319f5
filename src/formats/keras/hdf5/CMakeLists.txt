# HDF5 brings 30 libraries, so what calls it is a plug-in. Its CMake module would need a C compiler.
pkg_check_modules(hdf5 IMPORTED_TARGET hdf5)
find_library(HDF5_HL_LIBRARY hdf5_hl HINTS ${hdf5_LIBRARY_DIRS})
if(NOT hdf5_FOUND OR NOT HDF5_HL_LIBRARY)
  message(STATUS "Building without HDF5, which Keras's files need")
  return()
endif()

plait_add_plugin(hdf5)
target_link_libraries(plait_hdf5 PRIVATE PkgConfig::hdf5 ${HDF5_HL_LIBRARY})
